"""The one way to the API server, shared by list, log and exec, so that a kubeconfig works for all or for none."""

from __future__ import annotations

import base64
import contextlib
import http.client
import os
import socket
import ssl
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from ..model.errors import CannotAskError, TransientError
from ..streams import scope
from .kubeconfig import Context
from .proxies import address, proxy_for

CONNECT_SECONDS = 5


class Connection:
    """A socket for one request. Cancelling the current scope wakes whatever is blocked on it.

    Connections are not reused: one that a middlebox has dropped in silence would cost its next user a timeout.
    """

    def __init__(self) -> None:
        self.socket: Any = None
        self._wire: socket.socket | None = None
        self._detach = scope.current().on_cancel(self._wake)

    def open(self, context: Context, tls: ssl.SSLContext) -> None:
        server = urlsplit(context.server)
        proxy = proxy_for(server, context.cluster.get("proxy-url"), os.environ)
        if proxy is None:
            self._dial(*address(server))
        elif proxy.scheme.startswith("socks"):
            self._through_socks(proxy, server)
        else:
            self._through_tunnel(proxy, server, tls)
        if server.scheme == "https":
            self._secure(tls, context.cluster.get("tls-server-name") or address(server)[0])

    def close(self) -> None:
        self._detach()
        self._wake()
        if self._wire:
            self._wire.close()

    def _wake(self) -> None:
        with contextlib.suppress(OSError):
            if self._wire:
                # Not the TLS socket's own shutdown, which is unsafe while another thread reads.
                socket.socket.shutdown(self._wire, socket.SHUT_RDWR)

    def _adopt(self, wire: socket.socket) -> None:
        self.socket = self._wire = wire
        scope.check()

    def _dial(self, host: str, port: int) -> None:
        routes = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[:2]
        for index, (family, kind, _, _, target) in enumerate(routes, 1):
            try:
                self._adopt(socket.socket(family, kind))
                self.socket.settimeout(CONNECT_SECONDS / len(routes))
                self.socket.connect(target)
                break
            except OSError:
                if self.socket:
                    self.socket.close()
                if index == len(routes):
                    raise
        self.socket.settimeout(CONNECT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def _secure(self, tls: ssl.SSLContext, name: str) -> None:
        if isinstance(self.socket, ssl.SSLSocket):
            from urllib3.util.ssltransport import SSLTransport  # TLS within an https proxy's TLS

            self.socket = SSLTransport(self.socket, tls, server_hostname=name)
        else:
            self._adopt(tls.wrap_socket(self.socket, server_hostname=name, do_handshake_on_connect=False))
            self.socket.do_handshake()

    def _through_tunnel(self, proxy: SplitResult, server: SplitResult, tls: ssl.SSLContext) -> None:
        self._dial(*address(proxy))
        if proxy.scheme == "https":
            self._secure(tls, address(proxy)[0])
        host, port = address(server)
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        request = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
        if proxy.username:
            pair = unquote(f"{proxy.username}:{proxy.password or ''}")
            request += f"Proxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}\r\n"
        self.socket.sendall(f"{request}\r\n".encode())
        with http.client.HTTPResponse(self.socket, method="CONNECT") as response:
            response.begin()
        if response.status != 200:
            error = TransientError if response.status >= 500 else CannotAskError
            raise error(
                f"the proxy {proxy.hostname} answered {response.status}; check proxy-url, HTTPS_PROXY and NO_PROXY"
            )

    def _through_socks(self, proxy: SplitResult, server: SplitResult) -> None:
        from python_socks import ProxyError, ProxyType
        from python_socks.sync import Proxy

        name, password = (unquote(part) if part else None for part in (proxy.username, proxy.password))
        try:
            socks = Proxy(ProxyType.SOCKS5, *address(proxy), name, password, rdns=True)
            self._adopt(socks.connect(*address(server), timeout=CONNECT_SECONDS))
        except ProxyError as error:
            raise TransientError(f"the proxy {proxy.hostname} refused: {error}") from None
