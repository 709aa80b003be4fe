"""Following the combined log as SkyPilot's server gives it, as a state machine. No I/O.

The server has no offsets: each response begins at the start of the log. So the position is a count
of the job's lines that have been passed on, and a new response is skipped up to there. The server
may also start over within a response, which its banner shows. A managed job that has been
recovered has a new log, which counts from 0.

The server turns a carriage return into a newline, so a line with no prefix is taken for a piece of
the one before. It could also be an error message of the server's, which the next response will not
repeat. Pieces are therefore counted apart, and such a message cannot shift the count of lines.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from . import combined
from .combined import NodeLine


@dataclass(frozen=True, order=True, slots=True)
class Count:
    lines: int = 0
    pieces: int = 0  # after the last of the lines


_START = Count()


@dataclass(frozen=True)
class Position:
    attempt: int = 0
    passed_on: Count = _START
    read: Count = _START  # in this response
    previous: NodeLine | None = None  # the line that one with no prefix would go on from


def rewind(position: Position, attempt: int) -> Position:
    """Begin the log of that attempt from its start."""
    if attempt > position.attempt:
        return Position(attempt)
    return Position(position.attempt, position.passed_on)


def advance(position: Position, raw: bytes) -> tuple[Position, NodeLine | str | None]:
    """Return a line of the job that is new, or words of SkyPilot's own, or neither."""
    if line := combined.parse(raw):
        read = Count(position.read.lines + 1)
    elif not raw.strip():  # The server's own: an empty line of the job's has a prefix.
        return position, None
    elif combined.is_banner(raw):
        return replace(position, previous=None), None
    elif combined.is_verdict(raw) or position.previous is None:
        return replace(position, previous=None), combined.plain(raw) or None
    else:
        line = position.previous._replace(data=raw)
        read = Count(position.read.lines, position.read.pieces + 1)
    if read <= position.passed_on:
        return Position(position.attempt, position.passed_on, read, line), None
    return Position(position.attempt, read, read, line), line
