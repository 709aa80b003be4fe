"""A connection to a port on a pod's loopback, which `http.client` can use as its socket."""

from __future__ import annotations

import io
from collections.abc import Iterator
from typing import Any

from ..model.errors import TransientError
from .api import Api, path
from .channels import Channels

_DATA, _ERROR = range(2)
_PORT_BYTES = 2  # Each channel begins with the port's number.
_BUFFER_BYTES = 1 << 18


class ForwardedPort:
    """Opening it is one attempt, to be made within `retry.call`. It serves one request."""

    def __init__(self, api: Api, namespace: str, pod: str, port: int, silence: float) -> None:
        self._channels = Channels(api, f"{path('pods', namespace, pod)}/portforward?ports={port}")
        self._data = _receive(self._channels.messages(silence), pod)
        self._is_being_read = False

    def sendall(self, data: bytes) -> None:
        self._channels.send(_DATA, data)

    def makefile(self, mode: str) -> io.BufferedReader:
        """Its reads raise TrackingError."""
        self._is_being_read = True
        return io.BufferedReader(_Reader(self._data, self._channels), _BUFFER_BYTES)

    def close(self) -> None:
        """As with a socket, the connection stays open until its file is closed too."""
        if not self._is_being_read:
            self._channels.close()


class _Reader(io.RawIOBase):
    def __init__(self, data: Iterator[bytes], channels: Channels) -> None:
        self._data = data
        self._channels = channels
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(next(self._data, b""))
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        return count

    def close(self) -> None:
        self._channels.close()
        super().close()


def _receive(messages: Iterator[tuple[int, bytes]], pod: str) -> Iterator[bytes]:
    begun = set()
    for channel, message in messages:
        data = message if channel in begun else message[_PORT_BYTES:]
        begun.add(channel)
        if data and channel == _ERROR:
            raise TransientError(f"pod {pod} does not listen, or has hung up")
        if data:
            yield data
