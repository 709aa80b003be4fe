"""Running a command in a pod, over a WebSocket.

`kubernetes.stream` is no use here: it is not thread-safe, keeps all output, and can leave decrypted data unread.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

import websocket

from ..model.errors import CannotAskError, SilenceError, TransientError
from .api import Api, Refusal, path
from .connection import Connection

_STDIN, _STDOUT, _STDERR, _STATUS = range(4)


class CommandFailedError(CannotAskError):
    """The command did not start, or exited with a code other than 0."""

    def __init__(self, message: str, exit_code: int | None) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Process:
    """A running command. Closing it closes the command's stdin, which is the only signal that it gets."""

    def __init__(self, api: Api, namespace: str, pod: str, container: str, command: Sequence[str]) -> None:
        self._api = api
        self._stderr = b""
        query = [("container", container), *((stream, "true") for stream in ("stdin", "stdout", "stderr"))]
        query += [("command", word) for word in command]
        url = f"ws{api.context.server.removeprefix('http')}{path('pods', namespace, pod)}/exec?{urlencode(query)}"

        def handshake(connection: Connection, headers: list[tuple[str, str]]) -> None:
            self._connection = connection
            self._socket = websocket.WebSocket(skip_utf8_validation=True)
            with _as_socket_errors():
                self._socket.connect(  # type: ignore[no-untyped-call]
                    url,
                    socket=connection.socket,
                    header=[f"{name}: {value}" for name, value in headers],
                    subprotocols=["v4.channel.k8s.io"],
                    suppress_origin=True,
                    redirect_limit=0,
                )

        api.connect(handshake)

    def write(self, data: bytes) -> None:
        # If the far end has closed, the next read says why.
        with contextlib.suppress(OSError, websocket.WebSocketException):
            self._socket.send_binary(bytes([_STDIN]) + data)

    def output(self, silence: float) -> Iterator[bytes]:
        """Yield stdout. It returns only if the command succeeded."""
        with self._api.translating(), _as_socket_errors():
            self._connection.socket.settimeout(silence)
            while True:
                try:
                    opcode, frame = self._socket.recv_data()
                except websocket.WebSocketTimeoutException:
                    raise SilenceError(f"{self._api} went silent") from None
                if opcode == websocket.ABNF.OPCODE_CLOSE:
                    raise ConnectionError("the stream ended before the command did")
                if len(frame) < 2:
                    continue
                if frame[0] == _STDOUT:
                    yield frame[1:]
                elif frame[0] == _STDERR:
                    self._stderr = (self._stderr + frame[1:])[-2000:]
                elif frame[0] == _STATUS:
                    return self._check(frame[1:])

    def close(self) -> None:
        self._connection.close()

    def _check(self, frame: bytes) -> None:
        status = json.loads(frame)
        if status.get("status") == "Success":
            return
        message = str(status.get("message"))
        codes = [
            each["message"] for each in status.get("details", {}).get("causes", []) if each.get("reason") == "ExitCode"
        ]
        if not codes and "executable file not found" not in message:
            raise TransientError(f"exec failed: {message}")
        last_words = self._stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise CommandFailedError(last_words or message, int(codes[0]) if codes else None)


@contextlib.contextmanager
def _as_socket_errors() -> Iterator[None]:
    try:
        yield
    except websocket.WebSocketBadStatusException as error:
        retry_after = (error.resp_headers or {}).get("retry-after")
        raise Refusal(error.status_code, error.resp_body or b"", retry_after) from None
    except websocket.WebSocketException as error:
        raise ConnectionError(str(error)) from error
