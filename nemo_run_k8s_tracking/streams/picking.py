"""Picking one stream's lines as grep does, with the lines around them."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

from .lines import LONGEST_LINE
from .matcher import Matcher, Verdict

_MOST_CONTEXT_BYTES = 4 << 20


class Line(NamedTuple):
    """A line, or a piece of one. `stamp` is empty if its time is not known."""

    data: bytes
    stamp: bytes


SEPARATOR = Line(b"--\n", b"")


class Picker:
    """A line is judged once it is whole, so where the stream was cut makes no difference.

    Two kinds cannot wait for that: one that is too long to hold, and, if `is_live`, a progress bar.
    Those are picked by the first piece that matches, and the rest of the line follows.
    """

    def __init__(self, matcher: Matcher, before: int, after: int, is_live: bool) -> None:
        self._matcher = matcher
        self._is_live = is_live
        self._context = _Context(before, after)
        self._held = bytearray()
        self._held_stamp = b""
        self._rest_is_shown: bool | None = None  # Set within a line whose start has been judged.

    def add(self, lines: list[Line]) -> list[Line]:
        """Take lines of which only the last may be unfinished, and return those to show."""
        picked = []
        if lines and self._rest_is_shown is not None:
            picked = lines[:1] if self._rest_is_shown else []
            if lines[0].data.endswith(b"\n"):
                self._rest_is_shown = None
            lines = lines[1:]
        if not lines:
            return picked
        unfinished = None if lines[-1].data.endswith(b"\n") else lines[-1]
        whole = lines[:-1] if unfinished else lines
        if whole and self._held:
            self._held += whole[0].data
            whole = [self._take_held(), *whole[1:]]
        picked += self._judge(whole)
        return picked + self._hold(unfinished) if unfinished else picked

    def flush(self) -> list[Line]:
        return self._release() if self._held else []

    def _hold(self, piece: Line) -> list[Line]:
        if not self._held:
            self._held_stamp = piece.stamp
        self._held += piece.data
        if len(self._held) >= LONGEST_LINE:
            return self._release()
        if self._is_live and self._matcher.judge([piece.data])[0] == Verdict.MATCH:
            return self._release()
        return []

    def _release(self) -> list[Line]:
        start = self._take_held()
        (verdict,) = self._matcher.judge([start.data])
        picked = self._context.take(start, verdict, is_whole=False)
        if picked or verdict == Verdict.EXCLUDED:
            self._rest_is_shown = bool(picked)
        return picked

    def _take_held(self) -> Line:
        line = Line(bytes(self._held), self._held_stamp)
        self._held.clear()
        return line

    def _judge(self, lines: list[Line]) -> list[Line]:
        if not lines:
            return []
        verdicts = self._matcher.judge([line.data for line in lines])
        picked = []
        for line, verdict in zip(lines, verdicts, strict=True):
            if verdict == Verdict.MATCH or self._context.is_wanted:
                picked += self._context.take(line, verdict)
        return picked


class _Context:
    """An excluded line is as if it had not been written: it is neither shown nor counted."""

    def __init__(self, before: int, after: int) -> None:
        self.is_wanted = bool(before or after)
        self._before = before
        self._after = after
        self._recent: deque[Line] = deque()
        self._recent_bytes = 0
        self._still_to_show = 0
        self._has_shown = False
        self._has_skipped = False

    def take(self, line: Line, verdict: int, is_whole: bool = True) -> list[Line]:
        if verdict == Verdict.EXCLUDED:
            return []
        if verdict == Verdict.MATCH:
            return [*self._lead_in(), line]
        if self._still_to_show:
            self._still_to_show -= 1
            return [line]
        self._remember(line if is_whole else Line(line.data + b"\n", line.stamp))
        return []

    def _lead_in(self) -> list[Line]:
        is_apart = self.is_wanted and self._has_shown and self._has_skipped
        lines = [SEPARATOR, *self._recent] if is_apart else list(self._recent)
        self._recent.clear()
        self._recent_bytes = 0
        self._still_to_show = self._after
        self._has_shown = True
        self._has_skipped = False
        return lines

    def _remember(self, line: Line) -> None:
        self._recent.append(line)
        self._recent_bytes += len(line.data)
        while len(self._recent) > self._before or self._recent_bytes > _MOST_CONTEXT_BYTES:
            self._recent_bytes -= len(self._recent.popleft().data)
            self._has_skipped = True
