"""A WebSocket to a pod, with the client's credentials. Exec and port-forward run over it.

In the `v4.channel.k8s.io` protocol, a message's first byte names its channel.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import websocket

from ..model.errors import SilenceError
from . import lease
from .api import READ_SECONDS, Api
from .failures import Refusal

if TYPE_CHECKING:
    from .client import Client


class Channels:
    """Opening it is one attempt, to be made within `retry.call`."""

    def __init__(self, api: Api, path: str) -> None:
        self._api = api
        self._websocket = websocket.WebSocket(skip_utf8_validation=True)
        url = "ws" + api.context.server.removeprefix("http") + path
        api.attempt(lambda client: self._connect(client, url))

    def send(self, channel: int, data: bytes) -> bool:
        """Return whether it went. If the far end has closed, the next read says why."""
        try:
            self._websocket.send_binary(bytes([channel]) + data)
        except (OSError, websocket.WebSocketException):
            return False
        return True

    def messages(self, silence: float) -> Iterator[tuple[int, bytes]]:
        """Yield each message that is not empty, with its channel, until the far end closes."""
        with self._api.translating(), _as_socket_errors():
            self._lease.set_timeout(silence)
            while True:
                try:
                    opcode, message = self._websocket.recv_data()
                except websocket.WebSocketTimeoutException:
                    raise SilenceError(f"{self._api} went silent") from None
                if opcode == websocket.ABNF.OPCODE_CLOSE:
                    return
                if len(message) > 1:
                    yield message[0], bytes(message[1:])

    def close(self) -> None:
        self._lease.wake()
        self._lease.end()
        self._socket.close()

    def _connect(self, client: Client, url: str) -> None:
        self._lease = lease.current()
        self._socket = client.open_socket()
        self._lease.set_timeout(READ_SECONDS)
        with contextlib.ExitStack() as on_error, _as_socket_errors():
            on_error.callback(self._socket.close)
            self._websocket.connect(  # type: ignore[no-untyped-call]
                url,
                socket=self._socket,
                header=[f"{name}: {value}" for name, value in client.headers()],
                subprotocols=["v4.channel.k8s.io"],
                suppress_origin=True,
                redirect_limit=0,
            )
            on_error.pop_all()


@contextlib.contextmanager
def _as_socket_errors() -> Iterator[None]:
    try:
        yield
    except websocket.WebSocketBadStatusException as error:
        retry_after = (error.resp_headers or {}).get("retry-after")
        raise Refusal(error.status_code, error.resp_body or b"", retry_after) from None
    except websocket.WebSocketException as error:
        raise ConnectionError(str(error)) from error
