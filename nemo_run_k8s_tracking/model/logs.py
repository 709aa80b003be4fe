"""The parts that a log travels in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import ClassVar


@dataclass(frozen=True, slots=True)
class LogLine:
    """A line, or a piece of one where it is a live progress bar or longer than 1 MiB."""

    raw: bytes
    pod: str | None = None
    container: str | None = None
    node: str | None = None
    timestamp: datetime | None = None
    task: str | None = None

    @property
    def text(self) -> str:
        """The line as UTF-8 without its line end; other bytes become U+FFFD."""
        return self.raw.decode(errors="replace").removesuffix("\n").removesuffix("\r")


@dataclass(frozen=True)
class Gap:
    """A place where lines may be missing for good."""

    message: str
    pod: str | None = None
    container: str | None = None


@dataclass(frozen=True)
class Origin:
    """The stream that a chunk belongs to. `node` is set only where a job has several."""

    pod: str | None = None
    container: str | None = None
    node: str | None = None
    rank: int | None = None
    file: str | None = None
    uid: str | None = None
    inode: int | None = None
    stands_in_at: int | None = None  # For lines from elsewhere: where the rank's own file ended.
    after_loss: bool = False  # Its file was rotated or truncated before this stream began.
    task: str | None = None  # Set only where the logs of an experiment's tasks are read together.

    @property
    def loss(self) -> Gap:
        """The gap before a stream that is `after_loss`."""
        message = (
            f"the log file in pod {self.pod} was rotated or truncated; what it held unread is lost"
        )
        return Gap(message, self.pod, self.container)


@dataclass(frozen=True, slots=True)
class Chunk:
    """Whole lines of one stream; only the last may be unfinished.

    `offset` is its place in the file, where there is one. `stamps` has the time of each line.
    Without them, all that is known is that the lines ended after `written_after` and by
    `written_at`, which is when the stream's file last grew. An empty chunk announces a stream, and
    `backlog` says how many bytes of it are waiting, where that is known.
    """

    origin: Origin
    data: bytes
    offset: int | None = None
    stamps: Sequence[bytes] = ()
    written_at: float | None = None
    written_after: float | None = None
    backlog: int | None = None


Emit = Callable[[Chunk | Gap], None]


@dataclass(frozen=True)
class Bookmark:
    """How far a node's file has been read.

    `last_bytes` show whether the file still is the one that was read.
    """

    origin: Origin
    offset: int
    last_bytes: bytes

    CHECKED_BYTES: ClassVar[int] = 1024
