"""A proxy for HTTP and SOCKS5 that notes what it is asked for, and connects to one local port."""

from __future__ import annotations

import base64
import contextlib
import re
import select
import socket
import socketserver
import ssl
import threading
from urllib.parse import urlsplit


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port: int, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = ("127.0.0.1", port)
        self.tls = tls
        self.port: int = self.server_address[1]
        self.status = 200  # its answer to CONNECT
        self.targets: list[str] = []
        self.credentials: list[bytes] = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    server: Proxy

    def handle(self) -> None:
        proxy = self.server
        client = (
            proxy.tls.wrap_socket(self.request, server_side=True) if proxy.tls else self.request
        )
        with (
            client,
            contextlib.suppress(OSError),
            socket.create_connection(proxy.upstream) as upstream,
        ):
            self._greet(client, upstream)
            while True:
                for source in select.select([client, upstream], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (upstream if source is client else client).sendall(data)

    def _greet(self, client: socket.socket, upstream: socket.socket) -> None:
        hello = client.recv(4096)
        if hello.startswith(b"\x05"):
            client.sendall(b"\x05\x00")
            request = client.recv(4096)
            self.server.targets.append(
                f"{socket.inet_ntoa(request[4:8])}:{int.from_bytes(request[8:], 'big')}"
            )
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        elif hello.startswith(b"CONNECT"):
            self.server.targets.append(hello.split()[1].decode())
            self.server.credentials += map(base64.b64decode, re.findall(rb"Basic (\S+)", hello))
            client.sendall(b"HTTP/1.1 %d Answered\r\n\r\n" % self.server.status)
        elif hello:
            self.server.targets.append(urlsplit(hello.split()[1].decode()).netloc)
            upstream.sendall(hello)
