"""The place in a container's log that survives a reconnect. No I/O.

The log endpoint can resume only at a whole second, so each new response replays lines that were passed on
before. The cursor looks in the replay for the last line that it passed on, and goes on from the byte after it.
It never decides by time alone: stamps repeat, and those of stdout and stderr run backwards against each other.
"""

from __future__ import annotations

import itertools
import operator
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ...model import times
from ...model.errors import CannotAskError
from ...streams import lines

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)) ")
_CUT_STAMP = re.compile(rb"\d[\d:.TZ+-]*")
_HEAD_BYTES = 128
_REMEMBERED_LINES = 256


class KubeletError(CannotAskError):
    """The kubelet reported an error in the body of an HTTP 200. Unlike log lines, it has no stamp."""


class PlaceLost(Exception):
    """The replay begins after our place: the log has rotated, or is that of a new container."""


class Piece(NamedTuple):
    """A line without its stamp, or part of one."""

    stamp: bytes
    data: bytes
    starts_line: bool


class Cursor:
    def __init__(self) -> None:
        self.may_skip = False  # Set when nothing more is to be had after our place; the next new byte clears it.
        self._heads: list[bytes] = []  # the starts of the latest lines; the last is our place
        self._stamp = self._highest_stamp = b""
        self._sent = 0  # bytes of that line passed on, with its stamp
        self._line_open = False
        self.rewind()

    @property
    def stamp(self) -> str:
        """The time of the last line passed on; empty before the first."""
        return self._stamp.decode()

    @property
    def in_step(self) -> bool:
        """Whether this response has reached our place."""
        return not self._seeking

    @property
    def unfinished(self) -> bytes:
        """What this response holds after its last whole line."""
        return self._splitter.held

    @property
    def since_time(self) -> str | None:
        """Where to ask the next response to begin: a second early, for a line served after ours but stamped before."""
        return times.rfc3339(_time(self._heads[-1]) // times.NANOSECONDS - 1) if self._heads else None

    def rewind(self) -> None:
        """Begin a new response."""
        self._splitter = lines.Splitter()
        self._at_line_start = True
        self._unstamped = b""
        self._to_skip = 0
        self._seeking = bool(self._heads)
        if self._seeking:
            self._place = self._heads[-1].partition(b"\r")[0]  # the part that any first piece of that line holds
            self._twins = sum(head.startswith(self._place) for head in self._heads)
            self._newest = max(map(_time, [*self._heads, self._highest_stamp + b" "]))

    def look_behind(self, replay: Iterable[bytes]) -> None:
        """Learn the lines before a tail, which a replay holds too: some may be twins of ours, or be stamped later."""
        ours, place = self._heads[:-1], self._heads[-1]
        horizon = _time(place) + times.NANOSECONDS
        stamped = filter(_STAMP.match, _heads_of(replay))
        heads = list(itertools.takewhile(lambda head: _time(head) <= horizon, stamped))

        def fit(index: int) -> tuple[int, int]:
            before = heads[max(0, index - _REMEMBERED_LINES) : index]
            return sum(map(operator.eq, reversed(before), reversed(ours))), index

        if found := [index for index, head in enumerate(heads) if head.startswith(place)]:
            self._heads = [*heads[: max(found, key=fit)], place]
            self._highest_stamp = max(self._highest_stamp, *(head.partition(b" ")[0] for head in self._heads))

    def feed(self, data: bytes, live: bool = False) -> list[Piece]:
        """Return what is new in `data`. With `live`, that includes an unfinished progress bar."""
        block = self._splitter.feed(data)
        return self._pieces(block + self._splitter.progress() if live else block)

    def flush(self) -> list[Piece]:
        """Return the last line although it has no newline."""
        return self._pieces(self._splitter.flush())

    def check(self) -> None:
        """Call at the clean end of a response. Raises KubeletError if it ended with one."""
        text = self._unstamped
        if self._at_line_start and not _STAMP.match(self.unfinished):
            text += self.unfinished
        if text and not _CUT_STAMP.fullmatch(text):
            raise KubeletError(text[-1000:].decode(errors="replace").strip())

    def _pieces(self, block: bytes) -> list[Piece]:
        pieces: list[Piece] = []
        for data in lines.split(block):
            starts, self._at_line_start = self._at_line_start, data.endswith(b"\n")
            match = _STAMP.match(data) if starts else None
            if self._seeking and not (match and self._arrived(data)):
                self._unstamped = data if starts and not match else b""
                continue
            if self._to_skip:
                data, self._to_skip = data[self._to_skip :], max(0, self._to_skip - len(data))
                match = None
            elif not match and (starts or self._unstamped):
                self._hold(data)
                continue
            if match:
                self._begin_line(match[1], data, pieces)
                pieces.append(Piece(self._stamp, data[match.end() :], True))
            elif data:
                pieces.append(Piece(self._stamp, data, False))
            else:
                continue
            self._sent += len(data)
            self._line_open = not self._at_line_start
            self.may_skip = False
        return pieces

    def _arrived(self, line: bytes) -> bool:
        """Whether this line is our place, or proves that the replay does not hold it."""
        if line.startswith(self._place):
            self._twins -= 1
            if self._twins:
                return False
            self._to_skip = self._sent
        elif _time(line) <= self._newest:
            return False
        elif not self.may_skip:
            raise PlaceLost
        self._seeking, self._unstamped = False, b""
        return True

    def _hold(self, data: bytes) -> None:
        """Text with no stamp is an error if nothing follows it, and else the rest of a line cut off by `--since`."""
        self._unstamped += data
        if len(self._unstamped) > 2 * lines.LONGEST_LINE:
            raise KubeletError("the node sends no timestamps, so its log cannot be read exactly")

    def _begin_line(self, stamp: bytes, line: bytes, pieces: list[Piece]) -> None:
        if self._line_open:
            pieces.append(Piece(self._stamp, b"\n", False))
        if self._unstamped:
            pieces += [Piece(stamp, each, False) for each in lines.split(self._unstamped)]
            self._unstamped = b""
        if len(self._heads) > 2 * _REMEMBERED_LINES and stamp != self._stamp:
            del self._heads[:-_REMEMBERED_LINES]
        self._heads.append(line[:_HEAD_BYTES])
        self._stamp, self._sent = stamp, 0
        if stamp > self._highest_stamp:  # A node's clock can be set back.
            self._highest_stamp = stamp


def _heads_of(response: Iterable[bytes]) -> Iterator[bytes]:
    head = b""
    for data in response:
        for part in lines.split(data):
            head = (head + part[:_HEAD_BYTES])[:_HEAD_BYTES]
            if part.endswith(b"\n"):
                yield head
                head = b""
    yield head


def _time(line: bytes) -> int:
    return times.nanoseconds(line[: line.index(b" ")].decode())
