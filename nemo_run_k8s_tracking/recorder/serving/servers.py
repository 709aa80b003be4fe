"""Listening on a port, in a thread."""

from __future__ import annotations

import ipaddress
import re
import socket
import threading
from dataclasses import dataclass

import uvicorn
from fastapi import FastAPI

from ...model.errors import UsageError

_LONGEST_REQUEST = 1 << 20  # A position names every stream of a job.


@dataclass(frozen=True)
class Listener:
    socket: socket.socket

    @classmethod
    def bind(cls, address: str, option: str) -> Listener:
        """Raises UsageError."""
        host, colon, port = address.strip().rpartition(":")
        if not (colon and re.fullmatch("[0-9]{1,5}", port)):
            raise UsageError(f"{option} takes HOST:PORT, such as 127.0.0.1:8080, not {address!r}")
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            return cls(socket.create_server((host.strip("[]"), int(port)), family=family))
        except (OSError, OverflowError, UnicodeError, TypeError) as error:
            raise UsageError(f"cannot listen on {address}: {error}; change {option}") from None

    @property
    def url(self) -> str:
        host, port, *_ = self.socket.getsockname()
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.socket.getsockname()[0]).is_loopback

    def serve(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            log_level="error",
            http="h11",
            ws="none",
            lifespan="off",
            h11_max_incomplete_event_size=_LONGEST_REQUEST,
        )
        server = uvicorn.Server(config)
        threading.Thread(target=server.run, args=([self.socket],), daemon=True).start()
