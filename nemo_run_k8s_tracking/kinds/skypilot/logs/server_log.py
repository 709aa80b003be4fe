"""Reading a combined log from SkyPilot's server: the loop around `server_steps.py`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ....model import Chunk, Emit, Gap
from ....model.errors import CannotAskError, SilenceError, TransientError
from ....skyserver.client import CALL_SECONDS
from ....skyserver.process import IsLate
from ....streams import lines, notices, retry, scope
from ....streams.tails import LastLines
from ...query import LogRequest
from . import combined, server_steps
from .combined import NodeLine
from .naming import Naming
from .server_steps import Position

FAILURES_WITH_A_CODE = ("FAILED", "FAILED_SETUP")

# A stalled stream looks like a quiet one, and each new one is sent from the start.
_SHORTEST_SILENCE = 60.0
_LONGEST_SILENCE = 600.0
_SILENCE_AFTER_THE_END = 3.0
_PAUSE_SECONDS = 2.0
# The server counts a tail in lines, and we want one in bytes.
_TAIL_LINES = 10_000
_VERDICT_LINES = 50
_VERDICT_SECONDS = 10.0

# Makes one request. It takes whether to follow, a tail in lines, and when to give up.
Fetch = Callable[[bool, int | None, IsLate], Iterator[bytes]]


class Progress:
    """How the job whose log it is stands. A cluster's job has one attempt, and its log is always to be had."""

    name: str | None = None  # put before its lines, where several tasks run side by side

    def attempt(self) -> int:
        return 0

    def is_live(self) -> bool:
        """Whether the server would follow its log now."""
        return True

    def has_ended(self) -> bool:
        return False

    def is_served(self) -> bool:
        return True

    def why_missing(self) -> str | None:
        """Return what to say if the server gives no log; None if there is none yet."""
        return None


class ServerLog:
    """`addresses` are the nodes' internal and external ones, in the order in which SkyPilot numbers the nodes."""

    def __init__(
        self,
        fetch: Fetch,
        request: LogRequest,
        emit: Emit,
        *,
        nodes: int,
        addresses: Sequence[Sequence[str]] | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._fetch = fetch
        self._request = request
        self._emit = emit
        self._progress = progress or Progress()
        self._naming = Naming(nodes, addresses or (), request.node, self._progress.name)
        self._position = Position()
        self._silence = _SHORTEST_SILENCE
        self._was_served = False
        self._has_seen_start = False
        self._once = notices.Once()

    def follow(self) -> None:
        """Pass on lines until the job, or this task of it, has ended."""

        def attempt() -> bool:
            if self._request.over.is_set() or self._progress.has_ended():
                return False
            if self._progress.is_live():
                self._read_response(self._emit, follow=True)
            return True

        while retry.call(attempt, retry.SUPERVISED):
            self._request.over.wait(_PAUSE_SECONDS)
            scope.check()

    def catch_up(self, take: Callable[[Chunk], None], is_last: bool) -> None:
        """Give `take` the lines that the log holds now and that have not been passed on."""
        budget = retry.FOLLOWER if self._request.follow else retry.PLAIN
        self._was_served = False
        if retry.call(self._progress.is_served, budget):
            while not retry.call(lambda: self._read_response(take, follow=False), budget):
                pass
        for chunk in self._naming.flush():
            take(chunk)
        if is_last and not self._was_served and (why := self._progress.why_missing()):
            self._emit(Gap(why))

    def _read_response(self, take: Callable[[Chunk], None], follow: bool) -> bool:
        """Return whether the response ended cleanly. Raises TransientError only if it gave nothing new."""

        def is_late(quiet: float) -> bool:
            if not follow:
                return quiet > CALL_SECONDS
            if quiet > _SILENCE_AFTER_THE_END and (self._request.over.is_set() or self._progress.has_ended()):
                return True
            return quiet > self._silence

        self._rewind()
        before = self._position
        tail = _TAIL_LINES if self._request.tail_bytes else None
        try:
            for data in self._fetch(follow, tail, is_late):
                for raw in lines.split(data):
                    self._take_line(raw, take)
        except TransientError as error:
            if follow and isinstance(error, SilenceError):
                self._silence = min(self._silence * 2, _LONGEST_SILENCE)
            elif tail or replace(self._position, read=0, previous=None) == before:
                raise  # A tail asked for again would have moved.
            return False
        if tail and not self._has_seen_start:
            self._emit(Gap(f"only the last {tail:,} lines of the log were read"))
        return True

    def _rewind(self) -> None:
        before = self._position
        self._position = server_steps.rewind(before, self._progress.attempt())
        self._has_seen_start = False
        if self._position.attempt == before.attempt:
            return
        if before.passed_on:
            notices.say("the job has been recovered; following its new cluster")
        self._emit(Gap("the job was recovered; what it wrote before went with its earlier cluster, unless it was read"))

    def _take_line(self, raw: bytes, take: Callable[[Chunk], None]) -> None:
        if combined.is_start(raw):
            if self._position.read:
                self._rewind()
            self._has_seen_start = self._was_served = True
        self._position, outcome = server_steps.advance(self._position, raw)
        self._was_served = self._was_served or self._position.read > 0
        if isinstance(outcome, NodeLine):
            for chunk in self._naming.add(outcome):
                take(chunk)
        elif outcome and not self._request.quiet:
            self._once.say(f"SkyPilot: {outcome}")


def read_all(logs: Sequence[ServerLog], request: LogRequest, emit: Emit) -> None:
    """Emit the logs of a job's tasks."""
    is_following = request.is_following
    if request.tail is not None:
        last_lines = LastLines(request.tail)
        for log in logs:
            log.catch_up(last_lines.add, is_last=not is_following)
        for chunk in last_lines.chunks():
            emit(chunk)
        if not is_following:
            return
    if is_following:
        scope.parallel_map(ServerLog.follow, logs, width=len(logs))
        while not request.over.wait(0.2):
            scope.check()
    # The combined log grows for a moment after the job has ended, so a follower reads it once more.
    for log in logs:
        log.catch_up(emit, is_last=True)


def exit_codes(fetch: Fetch) -> str | None:
    """Return a failed job's codes. The server's table lacks them, but the driver's last words have them."""

    def read() -> str | None:
        response = fetch(False, _VERDICT_LINES, lambda quiet: quiet > _VERDICT_SECONDS)
        found = [codes for data in response for codes in map(combined.exit_codes, lines.split(data)) if codes]
        return found[-1] if found else None

    with contextlib.suppress(CannotAskError):
        return scope.within(_VERDICT_SECONDS, read, lambda: CannotAskError("the log's end did not come in time"))
    return None
