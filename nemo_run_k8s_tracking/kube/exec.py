"""Running a command in a pod, over a WebSocket with the client's credentials.

In the `v4.channel.k8s.io` protocol, a message's first byte names its stream. The last message is on
the status stream and says how the command ended. Without one, nothing is known of that.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING
from urllib.parse import urlencode

import websocket

from ..model.errors import CannotAskError, SilenceError, TransientError
from . import lease
from .api import READ_SECONDS, Api, path
from .failures import Refusal

if TYPE_CHECKING:
    from .client import Client

_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
_STDERR_KEPT = 2000


class CommandFailedError(CannotAskError):
    """The command did not start, or exited with a code other than 0."""

    def __init__(self, message: str, exit_code: int | None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Process:
    """A running command. Closing it closes the command's stdin, the only signal that it gets.

    Starting one is one attempt, to be made within `retry.call`.
    """

    def __init__(
        self,
        api: Api,
        namespace: str,
        pod: str,
        container: str,
        command: Sequence[str],
    ) -> None:
        self._api = api
        self._stderr = b""
        self._websocket = websocket.WebSocket(skip_utf8_validation=True)
        query = {
            "container": container,
            "stdin": "true",
            "stdout": "true",
            "stderr": "true",
            "command": command,
        }
        server = "ws" + api.context.server.removeprefix("http")
        url = f"{server}{path('pods', namespace, pod)}/exec?{urlencode(query, doseq=True)}"
        api.attempt(lambda client: self._connect(client, url))

    def write(self, data: bytes) -> None:
        # If the far end has closed, the next read says why.
        with contextlib.suppress(OSError, websocket.WebSocketException):
            self._websocket.send_binary(bytes([_STDIN]) + data)

    def output(self, silence: float) -> Iterator[bytes]:
        """Yield stdout. It returns only if the command succeeded."""
        with self._api.translating(), _as_socket_errors():
            self._lease.set_timeout(silence)
            while True:
                message = self._receive()
                stream = message[0]
                if stream == _STDOUT:
                    yield message[1:]
                elif stream == _STDERR:
                    self._stderr = (self._stderr + message[1:])[-_STDERR_KEPT:]
                elif stream == _STATUS:
                    return self._check(message[1:])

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

    def _receive(self) -> bytes:
        """Return the next message that holds more than the number of its stream."""
        while True:
            try:
                opcode, message = self._websocket.recv_data()
            except websocket.WebSocketTimeoutException:
                raise SilenceError(f"{self._api} went silent") from None
            if opcode == websocket.ABNF.OPCODE_CLOSE:
                raise ConnectionError("the stream ended before the command did")
            if len(message) > 1:
                return bytes(message)

    def _check(self, payload: bytes) -> None:
        status = json.loads(payload)
        if status.get("status") == "Success":
            return
        message = str(status.get("message"))
        causes = status.get("details", {}).get("causes", [])
        exit_codes = [
            int(cause["message"]) for cause in causes if cause.get("reason") == "ExitCode"
        ]
        if not exit_codes and "executable file not found" not in message:
            raise TransientError(f"exec failed: {message}")
        last_words = self._stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CommandFailedError(last_words or message, exit_codes[0] if exit_codes else None)


@contextlib.contextmanager
def _as_socket_errors() -> Iterator[None]:
    try:
        yield
    except websocket.WebSocketBadStatusException as error:
        retry_after = (error.resp_headers or {}).get("retry-after")
        raise Refusal(error.status_code, error.resp_body or b"", retry_after) from None
    except websocket.WebSocketException as error:
        raise ConnectionError(str(error)) from error
