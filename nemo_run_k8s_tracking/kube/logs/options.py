"""The options of `kubectl logs`, once checked, and applying those that the server is not asked to. No I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...model import times
from ...streams import lines
from .cursor import Piece


@dataclass(frozen=True, kw_only=True)
class LogOptions:
    container: str | None = None
    usual_container: str | None = None  # read where a pod has it, and none is named
    all_containers: bool = False
    follow: bool = False
    previous: bool = False
    tail: int | None = None
    since: float | None = None
    since_time: str | None = None
    until: int | None = None  # Unix nanoseconds
    timestamps: bool = False
    limit_bytes: int | None = None
    grep: re.Pattern[str] | None = None
    ignore_errors: bool = False
    max_log_requests: int | None = None
    pod_running_timeout: float | None = None
    insecure_skip_tls_verify_backend: bool = False

    def without_tail(self) -> LogOptions:
        """For a pod that appears later: all of its log is new."""
        return replace(self, tail=None)


class Filter:
    """Shapes one container's output. The server cannot count `limit_bytes`, since it always sends us stamps."""

    def __init__(self, options: LogOptions) -> None:
        self.done = False
        self._options = options
        self._room = options.limit_bytes
        self._grep = lines.Grep(options.grep) if options.grep else None

    def apply(self, pieces: Sequence[Piece]) -> tuple[bytes, list[bytes]]:
        """Return the bytes to show, and the stamp of each of their lines."""
        shown: list[bytes] = []
        stamps: list[bytes] = []
        until, timestamps = self._options.until, self._options.timestamps
        for stamp, data, starts_line in pieces:
            if until is not None and times.nanoseconds(stamp.decode()) > until:
                self.done = True
            if self.done:
                break
            if self._grep and not self._grep(data):
                continue
            if timestamps and starts_line:
                data = b"%b %b" % (stamp, data)
            if self._room is not None:
                data = data[: self._room]
                self._room -= len(data)
                self.done = not self._room
            if not shown or shown[-1].endswith(b"\n"):
                stamps.append(stamp)
            shown.append(data)
        return b"".join(shown), stamps
