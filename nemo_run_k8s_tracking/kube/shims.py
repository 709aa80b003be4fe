"""What the `kubernetes` client gets wrong, and the smallest mend for each.

A shim is one function, or one overriding method. Its docstring names the fault and the releases
that have it, of those that we support (29 to 37). `tests/test_shims.py` takes each shim away and
sees the fault return, so a shim that a release has made needless shows there.

Nothing is patched globally: SkyPilot may be using the same client in this process.
"""

from __future__ import annotations

import base64
import contextlib
import copy
import http.client
import math
import os
import socket
import ssl
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlencode, urlsplit

import urllib3
from kubernetes.config.kube_config import KubeConfigLoader
from urllib3.util.ssl_match_hostname import CertificateError, match_hostname

from ..model import Json
from ..model.errors import TransientError
from . import lease, oidc, plugin, proxies, tls
from .failures import Refusal
from .kubeconfig import Context, text

Headers = Sequence[tuple[str, str]]

CONNECT_SECONDS = 5
_REUSED_SECONDS = 2
_LONGEST_ERROR = 1 << 16
_ROOT_CAUSES = (OSError, http.client.HTTPException, CertificateError)
_CERTIFICATE_KEYS = ("certificate-authority", "client-certificate", "client-key")

# Logging in


class Loader(KubeConfigLoader):  # type: ignore[misc]
    """The client's loader, for one context."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.expires = math.inf
        self.plugin_certificate = b""
        cluster = without_certificates({**context.cluster, "server": context.server})
        user = without_certificates(by_kubectls_precedence(context.user))
        document = {
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        super().__init__(document, active_context="it")

    def _load_user_token(self) -> bool:
        """All releases send a token file's last newline, which no header may hold."""
        found = bool(super()._load_user_token())
        if found:
            self.token: str = "Bearer " + self.token.removeprefix("Bearer ").strip()
        return found

    def _load_user_pass_token(self) -> None:
        """All releases encode a password as Latin-1, and skip a user who has none."""
        if "username" in self._user:
            pair = f"{self._user['username']}:{text(self._user.safe_get('password'))}"
            self.token = _basic(pair)

    def _load_from_exec_plugin(self) -> bool:
        """All releases hide a plugin's prompt, refuse its YAML, and wait for it without end.

        If it fails, they go on as an anonymous user.
        """
        if "exec" not in self._user:
            return False
        credential = plugin.run(self.context)
        if credential.token:
            self.token = f"Bearer {credential.token.strip()}"
        self.plugin_certificate = credential.certificate_and_key
        self.expires = credential.expires
        return True

    def _load_auth_provider_token(self) -> bool:
        """No release renews the OIDC token of a public client, or checks an issuer without a CA."""
        if "auth-provider" not in self._user:
            return False
        token = oidc.id_token(self.context)
        self.token = f"Bearer {token}"
        self.expires = oidc.expiry(token)
        return True


def by_kubectls_precedence(user: Json) -> Json:
    """Of several ways to log in, all releases pick another than kubectl does."""
    overruled = set()
    if "tokenFile" in user and "token" in user:
        overruled.add("token" if _holds_a_token(user["tokenFile"]) else "tokenFile")
    if user.keys() & {"token", "tokenFile", "username"}:
        overruled |= {"exec", "auth-provider"}
    if user.keys() & {"client-certificate", "client-certificate-data"}:
        overruled.add("exec")
    return {key: value for key, value in user.items() if key not in overruled}


def _holds_a_token(file: str) -> bool:
    try:
        return bool(Path(file).read_bytes().strip())
    except OSError:
        return False


def without_certificates(entry: Json) -> Json:
    """All releases copy an embedded key to a temporary file, which stays if the process is killed.

    So the loader is not shown any, and `use_tls_context` supplies them.
    """
    return {
        key: value for key, value in entry.items() if not text(key).startswith(_CERTIFICATE_KEYS)
    }


def send_the_token(configuration: Any) -> None:
    """36.0.0 stores the token under one name and looks for it under another, so it sends none."""
    if "authorization" in configuration.api_key:
        configuration.api_key["BearerToken"] = configuration.api_key["authorization"]


def impersonation(user: Json) -> Headers:
    """All releases ignore `as` and its kin, and so act with the user's own rights."""
    headers = [("Impersonate-Group", text(group)) for group in user.get("as-groups", [])]
    if "as" in user:
        headers.append(("Impersonate-User", text(user["as"])))
    if "as-uid" in user:
        headers.append(("Impersonate-Uid", text(user["as-uid"])))
    for key, values in user.get("as-user-extra", {}).items():
        name = f"Impersonate-Extra-{quote(text(key), safe='')}"
        headers += [(name, text(value)) for value in values or []]
    return headers


def _basic(pair: str) -> str:
    return f"Basic {base64.b64encode(pair.encode()).decode()}"


# Setting up the pool


def choose_proxy(configuration: Any, context: Context) -> SplitResult | None:
    """All releases drop a proxy's password. Up to 36 ignore `proxy-url`, and 35 NO_PROXY.

    Returns the proxy if it is a SOCKS one, which is left to `Connection._new_conn`.
    """
    proxy = proxies.proxy_for(
        urlsplit(context.server),
        context.cluster.get("proxy-url"),
        os.environ,
    )
    configuration.proxy = None
    configuration.no_proxy = None
    if proxy is None or proxy.scheme.startswith("socks"):
        return proxy
    configuration.proxy = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
    if proxy.username:
        pair = unquote(f"{proxy.username}:{proxy.password or ''}")
        configuration.proxy_headers = {"Proxy-Authorization": _basic(pair)}
    return None


def use_tls_context(manager: Any, context: Context, certificate_and_key: bytes) -> None:
    """All releases take certificates from files only, and read them again for each connection."""
    tls_context = tls.context(context.cluster, certificate_and_key)
    # urllib3 then checks the name itself. Its 1.26 cannot hand OpenSSL an IP address to check.
    tls_context.check_hostname = False
    tls_context.sslsocket_class = TlsSocket
    options = manager.connection_pool_kw
    options["ssl_context"] = tls_context
    options["cert_reqs"] = tls_context.verify_mode
    options["ca_certs"] = None  # Up to 35 would add the public authorities to the cluster's own.
    if manager.proxy:
        options["_proxy_config"] = manager.proxy_config._replace(ssl_context=tls_context)


@dataclass(frozen=True)
class Extras:
    """What a connection needs and the client's configuration has no place for."""

    socks_proxy: SplitResult | None
    headers: Headers


def use_our_pools(manager: Any, extras: Extras) -> None:
    """Bring in the shims of `Pool` and `Connection`."""
    manager.pool_classes_by_scheme = {
        "http": partial(_HttpPool, extras=extras),
        "https": partial(_HttpsPool, extras=extras),
    }


# Connections. These faults are in all releases, which leave them to urllib3.


class TlsSocket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        """A handshake, or any later read, cannot be stopped from another thread."""
        lease.current().hold(self)
        super().do_handshake(block)


class Connection(urllib3.connection.HTTPConnection):  # type: ignore[misc]
    def __init__(self, *arguments: Any, extras: Extras, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.extras = extras
        self.pid = os.getpid()

    def _new_conn(self) -> socket.socket:
        """Connecting cannot be stopped, takes a whole timeout per address, and knows no SOCKS."""
        if self.extras.socks_proxy:
            connected = _dial_through_socks(self.extras.socks_proxy, self.host, self.port)
        else:
            connected = _dial(self._dns_host, self.port)
        connected.settimeout(CONNECT_SECONDS)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected

    def endheaders(self, *arguments: Any, **options: Any) -> None:
        """A header can be given only once, and `Impersonate-Group` needs a line for each group."""
        for name, value in self.extras.headers:
            self.putheader(name, value.encode())
        super().endheaders(*arguments, **options)


class TlsConnection(Connection, urllib3.connection.HTTPSConnection):  # type: ignore[misc]
    def connect(self) -> None:
        """Though the user has chosen `insecure-skip-tls-verify`, each request warns of it."""
        super().connect()
        self.is_verified = True
        self.proxy_is_verified = True

    def _connect_tls_proxy(self, hostname: str, sock: socket.socket) -> Any:
        """Given a TLS context, urllib3 1.26 does not check the name of an https proxy."""
        secured = super()._connect_tls_proxy(hostname, sock)
        if self.ssl_context.verify_mode != ssl.CERT_NONE:
            match_hostname(secured.getpeercert(), hostname.strip("[]"))
        return secured


def _dial(host: str, port: int) -> socket.socket:
    routes = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)[:2]
    for route in routes[:-1]:
        try:
            return _dial_route(route, CONNECT_SECONDS / len(routes))
        except OSError:
            continue
    return _dial_route(routes[-1], CONNECT_SECONDS / len(routes))


def _dial_route(route: tuple[Any, ...], timeout: float) -> socket.socket:
    family, kind, _, _, address = route
    attempt = socket.socket(family, kind)
    try:
        lease.current().hold(attempt)
        attempt.settimeout(timeout)
        attempt.connect(address)
    except BaseException:
        attempt.close()
        raise
    return attempt


def _dial_through_socks(proxy: SplitResult, host: str, port: int) -> socket.socket:
    from python_socks import ProxyError, ProxyType
    from python_socks.sync import Proxy

    username = proxy.username and unquote(proxy.username)
    password = proxy.password and unquote(proxy.password)
    socks = Proxy(ProxyType.SOCKS5, *proxies.address(proxy), username, password, rdns=True)
    try:
        connected: socket.socket = socks.connect(host.strip("[]"), port, timeout=CONNECT_SECONDS)
    except ProxyError as error:
        raise TransientError(f"the proxy {proxy.hostname} refused: {error}") from None
    lease.current().hold(connected)
    return connected


class Pool(urllib3.HTTPConnectionPool):  # type: ignore[misc]
    def urlopen(self, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        """A request fails if its idle connection has died, although the server is well.

        A GET is sent again on a new connection. No other may be sent twice, so it begins on one.
        """
        current = lease.current()
        current.may_reuse = method == "GET"
        try:
            return super().urlopen(method, url, *arguments, **options)
        except urllib3.exceptions.HTTPError:
            if not current.is_reused:
                raise
        current.may_reuse = False
        return super().urlopen(method, url, *arguments, **options)

    def _get_conn(self, timeout: float | None = None) -> Any:
        """An idle connection is handed out to a forked child too, and cannot be woken."""
        current = lease.current()
        connection = super()._get_conn(timeout)
        if connection.sock and not (current.may_reuse and connection.pid == os.getpid()):
            connection.close()
        current.is_reused = connection.sock is not None
        if not current.is_reused:
            return self._new_conn()  # A closed one has lost its tunnel.
        # With TLS in TLS, the real socket is the proxy's.
        current.hold(getattr(connection.sock, "socket", connection.sock))
        return connection

    def _make_request(self, connection: Any, *arguments: Any, **options: Any) -> Any:
        """An idle connection that was dropped in silence costs the whole read timeout."""
        if lease.current().is_reused:
            options["timeout"] = urllib3.Timeout(connect=_REUSED_SECONDS, read=_REUSED_SECONDS)
        return super()._make_request(connection, *arguments, **options)

    def _put_conn(self, connection: Any) -> None:
        """Each connection that a full pool discards is logged as a warning."""
        if self.pool is None or not self.pool.full():
            super()._put_conn(connection)
        elif connection:
            connection.close()


class _HttpPool(Pool):
    ConnectionCls = Connection


class _HttpsPool(Pool, urllib3.HTTPSConnectionPool):  # type: ignore[misc]
    ConnectionCls = TlsConnection


# Requests


def call_api(
    client: Any,
    method: str,
    path: str,
    *,
    timeout: tuple[float, float],
    **request: Any,
) -> Any:
    """37 splits `call_api` in two, and drops the argument that asks for a raw response."""
    if hasattr(client, "param_serialize"):
        serialized = client.param_serialize(method, path, **request)
        return client.call_api(*serialized, _request_timeout=timeout).response
    return client.call_api(
        path,
        method,
        _preload_content=False,
        _return_http_data_only=True,
        _request_timeout=timeout,
        **request,
    )


def with_since_time(client: Any, since_time: str) -> Any:
    """No release has `sinceTime` in `read_namespaced_pod_log`. Return a client that adds it."""
    manager = client.rest_client.pool_manager

    def urlopen(method: str, url: str, **options: Any) -> Any:
        separator = "&" if "?" in url else "?"
        url += separator + urlencode({"sinceTime": since_time})
        return manager.urlopen(method, url, **options)

    adding = copy.copy(client)
    adding.rest_client = copy.copy(client.rest_client)
    adding.rest_client.pool_manager = copy.copy(manager)
    adding.rest_client.pool_manager.urlopen = urlopen
    return adding


def stop_redirects(manager: Any) -> None:
    """Before 2.5, urllib3 follows a redirect (to a login page, say) with retries off."""
    manager.urlopen = partial(manager.urlopen, redirect=False)


def raise_refusals(manager: Any) -> None:
    """All releases read an error's body to its end, however far off that is."""
    urlopen = manager.urlopen

    def checked(*arguments: Any, **options: Any) -> Any:
        response = urlopen(*arguments, **options)
        if response.status < 300:
            return response
        body = body_of(response)
        is_whole = False
        try:
            data = body.read(_LONGEST_ERROR)
            is_whole = body.isclosed()
        finally:
            release(response, lease.current(), is_whole=is_whole)
        raise Refusal(response.status, data, response.headers.get("Retry-After"))

    manager.urlopen = checked


def raise_root_causes(manager: Any) -> None:
    """All releases reduce a TLS failure to text with status 0, and 36.0.0 crashes on it."""
    manager.urlopen = root_cause()(manager.urlopen)


@contextlib.contextmanager
def root_cause() -> Iterator[None]:
    """Raise the standard library's error instead of those that urllib3 has wrapped it in."""
    try:
        yield
    except (urllib3.exceptions.HTTPError, CertificateError) as wrapper:
        cause: BaseException | None = wrapper
        while cause and not isinstance(cause, _ROOT_CAUSES):
            wrapped = [each for each in cause.args if isinstance(each, BaseException)]
            cause = wrapped[0] if wrapped else cause.__cause__ or cause.__context__
        if isinstance(cause, CertificateError):
            raise ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, str(cause)) from None
        raise cause or ConnectionError(str(wrapper)) from None


def body_of(response: Any) -> Any:
    """urllib3 1.26, which torchx pins, cannot read just what has arrived. http.client can."""
    return response._fp


def release(response: Any, held: lease.Lease, *, is_whole: bool) -> None:
    """Give back the connection of a response that was read through `body_of`."""
    if is_whole:
        held.end()
        body_of(response).close()
    else:
        held.wake()
        held.end()
        response.close()
    response.release_conn()


def open_socket(manager: Any, server: str) -> Any:
    """`kubernetes.stream` is not thread-safe, keeps all output, and takes none of the shims above.

    So a WebSocket gets a new socket from the pool, connected as for any request.
    """
    pool = manager.connection_from_url(server)
    connection = pool._new_conn()
    connection.timeout = CONNECT_SECONDS
    url = urlsplit(server)
    try:
        if pool.proxy and url.scheme == "https":
            pool._prepare_proxy(connection)
        else:
            connection.connect()
        if pool.proxy and url.scheme == "http":  # urllib3 would have the proxy forward, not tunnel.
            connection._tunnel_host, connection._tunnel_port = proxies.address(url)
            connection._tunnel_headers = dict(pool.proxy_headers)
            connection._tunnel()
    except BaseException:
        connection.close()
        raise
    return connection.sock
