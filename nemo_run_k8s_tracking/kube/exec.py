"""Running a command in a pod.

The last message is on the status channel and says how the command ended. Without one, nothing is
known of that.
"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from urllib.parse import urlencode

from ..model.errors import CannotAskError, TransientError
from .api import Api, path
from .channels import Channels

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
        query = {
            "container": container,
            "stdin": "true",
            "stdout": "true",
            "stderr": "true",
            "command": command,
        }
        url = f"{path('pods', namespace, pod)}/exec?{urlencode(query, doseq=True)}"
        self._channels = Channels(api, url)

    def write(self, data: bytes) -> bool:
        """Return whether it went. If not, `output` says why."""
        return self._channels.send(_STDIN, data)

    def output(self, silence: float) -> Iterator[bytes]:
        """Yield stdout. It returns only if the command succeeded."""
        for channel, message in self._channels.messages(silence):
            if channel == _STDOUT:
                yield message
            elif channel == _STDERR:
                self._stderr = (self._stderr + message)[-_STDERR_KEPT:]
            elif channel == _STATUS:
                return self._check(message)
        with self._api.translating():
            raise ConnectionError("the stream ended before the command did")

    def close(self) -> None:
        self._channels.close()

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
