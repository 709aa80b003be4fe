"""A loopback TCP relay that breaks connections.

TLS passes through, so a kubeconfig needs only another port.
"""

from __future__ import annotations

import contextlib
import random
import select
import socket
import socketserver
import struct
import threading
import time
from collections.abc import Iterator
from typing import Literal

Fault = Literal["reset", "close", "stall"]


class Relay(socketserver.ThreadingTCPServer):
    """Breaks each connection after `seconds`, or after a random number of bytes within `size`."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        port: int,
        fault: Fault | None = None,
        *,
        seconds: float = float("inf"),
        size: range | None = None,
    ) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target = ("127.0.0.1", port)
        self.fault = fault
        self.seconds = seconds
        self.size = size
        self.port: int = self.server_address[1]
        self.began = time.monotonic()
        self.down = False  # While set, every connection is reset at once.
        # For plain HTTP: a status to refuse each connection with.
        self.answers: Iterator[int | None] = iter(())
        self.connections = 0
        self.requests = 0  # of plain HTTP
        self.faults = 0
        self.refused = 0
        self.doomed_before = 0.0  # A connection that opened earlier breaks at once.
        self.random = random.Random(0)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def begin(self, fault: Fault, seconds: float) -> None:
        """Start breaking connections; those that are open count as opened now."""
        self.began = time.monotonic()
        self.fault = fault
        self.seconds = seconds

    def break_open_connections(self, fault: Fault) -> None:
        """Later ones are spared, as when a NAT has lost its table."""
        self.fault = fault
        self.doomed_before = time.monotonic()

    def __exit__(self, *_: object) -> None:
        self.down = True
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        relay = self.server
        client = self.request
        relay.connections += 1
        if status := next(relay.answers, None):
            relay.refused += 1
            client.recv(1 << 16)
            client.sendall(
                b"HTTP/1.1 %d No\r\nRetry-After: %d\r\nContent-Length: 0\r\n\r\n"
                % (status, status == 429)
            )
            return
        with (
            contextlib.suppress(OSError),
            socket.create_connection(relay.target, timeout=30) as upstream,
        ):
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not self._copy_until_fault(client, upstream):
                return
            relay.faults += 1
            if relay.down or relay.fault == "reset":
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                client.close()
                return
            if relay.fault == "close":
                client.shutdown(socket.SHUT_WR)
            while client.recv(1 << 16):  # Closing with unread data would be a reset.
                pass

    def _copy_until_fault(self, client: socket.socket, upstream: socket.socket) -> bool:
        relay = self.server
        opened = time.monotonic()
        room = relay.random.choice(relay.size) if relay.size else 1 << 62
        while (
            room and time.monotonic() < max(opened, relay.began) + relay.seconds and not relay.down
        ):
            for source in select.select([client, upstream], [], [], 0.05)[0]:
                if opened < relay.doomed_before:
                    return True
                data = source.recv(1 << 16 if source is client else min(room, 1 << 16))
                if not data:
                    return False
                if source is client:
                    relay.requests += data.count(b" HTTP/1.1\r\n")
                    upstream.sendall(data)
                else:
                    room -= len(data)
                    client.sendall(data)
        return True
