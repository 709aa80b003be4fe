"""When a log's lines were written, as far as that is known. No I/O.

A container's lines have the kubelet's stamps. A file has none, but whoever reads it knows a window
for each chunk: after the look before, and no later than the file's last change. A follower's
windows are narrow enough to be a time. A backlog's is wide, and gives its lines no time at all,
though it may still show on which side of a moment they lie.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence

from ..model import Chunk, times

WIDEST_WINDOW_SECONDS = 2.0
_LATEST = 1e11  # in the year 5138, which can still be written as a date
_STAMP = re.compile(
    rb"[12]\d{3}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])T(?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d"
    rb"(?:\.\d+)?(?:Z|[+-][01]\d:[0-5]\d)"
)


def are_stamps(stamps: Sequence[bytes]) -> bool:
    return all(map(_STAMP.fullmatch, stamps))


def checked_time(value: bytes | float | None) -> float | None:
    """Return a time from a file or a recorder; None for 0. Raises ValueError."""
    seconds = float(value or 0)
    if not 0 <= seconds < _LATEST:
        raise ValueError(value)
    return seconds or None


def stamp_of_window(after: float | None, at: float | None) -> bytes:
    """Return the time that a window stands for; empty if it is too wide."""
    if after is None or at is None or not 0 <= at - after <= WIDEST_WINDOW_SECONDS:
        return b""
    return f"{times.rfc3339(at)[:-1]}.{int(at % 1 * 1000):03}Z".encode()


def line_count(data: bytes) -> int:
    return data.count(b"\n") + (data[-1:] not in (b"", b"\n"))


def stamps(chunk: Chunk) -> Sequence[bytes]:
    """Return a stamp for each line; an empty one where the time is not known."""
    if chunk.stamps:
        return chunk.stamps
    return [stamp_of_window(chunk.written_after, chunk.written_at)] * line_count(chunk.data)


@functools.lru_cache(maxsize=16)
def nanoseconds(stamp: bytes) -> int:
    return times.nanoseconds(stamp.decode())
