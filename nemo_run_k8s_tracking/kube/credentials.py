"""Turning a context's user into headers and a TLS context, and renewing them."""

from __future__ import annotations

import base64
import contextlib
import json
import math
import os
import re
import signal
import ssl
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from ..model import Json, times
from ..model.errors import CannotAskError, TransientError
from ..streams import scope
from . import oidc
from .kubeconfig import Context, with_current_user

_PLUGIN_SECONDS = 25
_LOGIN_SECONDS = 180  # On a terminal, a plugin may be waiting for a person at a browser.
_REREAD_SECONDS = 60
_HEADER_VALUE = re.compile(r"[\x20-\x7e]+")


@dataclass(frozen=True)
class Grant:
    headers: list[tuple[str, str]] = field(repr=False)
    tls: ssl.SSLContext
    expires: float


class Credentials:
    """Safe to share between threads."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._grant: Grant | None = None

    def current(self, rejected: Grant | None = None) -> Grant:
        """Return a grant that has not expired, and is not the one that the server has just rejected."""
        with self._lock:
            if self._grant is None:
                self._grant = _obtain(self._context)
            elif self._grant is rejected or self._grant.expires <= time.time():
                if rejected:
                    self._context = with_current_user(self._context)
                try:
                    self._grant = _obtain(self._context)
                except CannotAskError as error:
                    # It has worked before, and a plugin fails for as long as the network is down.
                    raise TransientError(str(error)) from None
            return self._grant


def _obtain(context: Context) -> Grant:
    user = context.user
    try:
        certificate, key = _material(user, "client-certificate"), _material(user, "client-key")
        token, expires = user.get("token"), time.time() + _REREAD_SECONDS
        if "tokenFile" in user:
            token = Path(user["tokenFile"]).read_text()
        elif "auth-provider" in user and not token:
            token = _from_auth_provider(context)
            expires = oidc.expiry(token)
        elif "exec" in user and not token and not certificate:
            status = _run_plugin(context)
            token, expires = status.get("token"), times.unix(status.get("expirationTimestamp")) or math.inf
            certificate, key = (
                (status.get(name) or "").encode() for name in ("clientCertificateData", "clientKeyData")
            )
        return Grant(_headers(user, token), _tls(context.cluster, certificate, key), expires)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise CannotAskError(f"cannot load the credentials of context {context.name!r}: {error}") from None


def _headers(user: Json, token: str | None) -> list[tuple[str, str]]:
    headers = [("Impersonate-Group", str(group)) for group in user.get("as-groups", [])]
    headers += [
        (name, str(user[key]))
        for key, name in [("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")]
        if key in user
    ]
    headers += [
        (f"Impersonate-Extra-{quote(key, safe='')}", str(value))
        for key, values in user.get("as-user-extra", {}).items()
        for value in values
    ]
    if token:
        headers.append(("Authorization", f"Bearer {str(token).strip()}"))
    elif "username" in user:
        pair = f"{user['username']}:{user.get('password', '')}"
        headers.append(("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}"))
    for name, value in headers:
        if not _HEADER_VALUE.fullmatch(value):  # Checked here, since http.client would quote the value.
            raise ValueError(f"its {name} value holds a line break or a character outside ASCII")
    return headers


def _material(entry: Json, key: str) -> bytes:
    if f"{key}-data" in entry:
        return base64.b64decode(entry[f"{key}-data"])
    return Path(entry[key]).read_bytes() if key in entry else b""


def _tls(cluster: Json, certificate: bytes, key: bytes) -> ssl.SSLContext:
    # Not `create_default_context`: from Python 3.13 it rejects the CAs of many older clusters.
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority := _material(cluster, "certificate-authority"):
        tls.load_verify_locations(cadata=authority.decode("ascii", errors="ignore"))
    else:
        tls.load_default_certs()
    if certificate:
        with tempfile.NamedTemporaryFile() as file:  # OpenSSL takes a key from a file only.
            file.write(certificate + b"\n" + key)
            file.flush()
            tls.load_cert_chain(file.name, password="")
    return tls


def _run_plugin(context: Context) -> Json:
    plugin = context.user["exec"]
    command = plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin) and os.isatty(0)
    spec: dict[str, object] = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        extensions = {each["name"]: each.get("extension") for each in context.cluster.get("extensions", [])}
        spec["cluster"] = {**context.cluster, "config": extensions.get("client.authentication.k8s.io/exec")}
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    environment = {**os.environ, **{each["name"]: str(each["value"]) for each in plugin.get("env") or []}}
    try:
        process = subprocess.Popen(
            [command, *map(str, plugin.get("args") or [])],
            env={**environment, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=not interactive,  # so that its children can be ended with it
        )
    except FileNotFoundError:
        hint = plugin.get("installHint") or "install it, or put it on PATH"
        raise CannotAskError(f"the kubeconfig's login plugin {command!r} was not found; {hint}") from None

    def kill() -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if process.returncode is None:
                (os.kill if interactive else os.killpg)(process.pid, signal.SIGKILL)

    with process, contextlib.ExitStack() as cleanup:
        cleanup.callback(kill)
        cleanup.callback(scope.current().on_cancel(kill))
        try:
            output, _ = process.communicate(timeout=_LOGIN_SECONDS if interactive else _PLUGIN_SECONDS)
        except subprocess.TimeoutExpired:
            raise CannotAskError(f"the login plugin {command!r} did not finish; run kubectl once to log in") from None
    scope.check()
    with contextlib.suppress(ValueError, KeyError, TypeError):
        if process.returncode == 0:
            return dict(json.loads(output)["status"])
    raise CannotAskError(f"the login plugin {command!r} gave no credential (exit {process.returncode}); log in again")


def _from_auth_provider(context: Context) -> str:
    provider = context.user["auth-provider"]
    if provider["name"] != "oidc":
        raise ValueError(f"kubectl has dropped the auth-provider {provider['name']!r}; use your cloud's login plugin")
    trusted = {key.removeprefix("idp-"): value for key, value in provider["config"].items() if value}
    return scope.within(
        _PLUGIN_SECONDS,
        lambda: oidc.id_token(context, _tls(trusted, b"", b"")),
        lambda: TransientError("the kubeconfig's OIDC issuer did not answer"),
    )
