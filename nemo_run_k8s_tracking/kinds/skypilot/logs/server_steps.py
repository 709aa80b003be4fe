"""Following the combined log as SkyPilot's server gives it, as a state machine. No I/O.

The server has no offsets: each response begins at the start of the log. So the position is a count of the job's
lines that have been passed on, and a new response is skipped up to there. The server may also start over within a
response, which its banner shows. A managed job that has been recovered has a new log, which counts from 0.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from . import combined
from .combined import NodeLine


@dataclass(frozen=True)
class Position:
    attempt: int = 0
    passed_on: int = 0
    read: int = 0  # of the job's lines, in this response
    previous: NodeLine | None = None  # the line that one with no prefix would go on from


def rewind(position: Position, attempt: int) -> Position:
    """Begin the log of that attempt from its start."""
    if attempt > position.attempt:
        return Position(attempt)
    return Position(position.attempt, position.passed_on)


def advance(position: Position, raw: bytes) -> tuple[Position, NodeLine | str | None]:
    """Return a line of the job that is new, or words of SkyPilot's own, or neither."""
    line = combined.parse(raw)
    if line is None:
        is_banner = combined.is_banner(raw)
        if is_banner or combined.is_verdict(raw) or position.previous is None:
            words = None if is_banner else combined.plain(raw)
            return replace(position, previous=None), words or None
        # The server turns `\r` into a newline, so a line with no prefix goes on from the one before.
        line = position.previous._replace(data=raw)
    read = position.read + 1
    is_new = read > position.passed_on
    return Position(position.attempt, max(read, position.passed_on), read, line), line if is_new else None
