"""A job's log as the server gives it: SkyPilot's combined log, always from the start."""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable, Iterator

from ...model import Chunk, Emit, Origin
from ...model.errors import SilenceError, TransientError, UsageError
from ...streams import lines, notices, retry, scope
from ..base import LogRequest
from ..skypilot import combined
from .client import CALL_SECONDS

# A stalled stream looks like a quiet one, and each new one is sent from the start.
_SHORTEST_SILENCE, _LONGEST_SILENCE = 60.0, 600.0
_SILENCE_AFTER_THE_END = 3.0

Fetch = Callable[[bool, Callable[[float], bool]], Iterator[bytes]]


class ServerLog:
    """`fetch(follow, is_late)` makes one request. A new one skips the lines that were passed on before.

    `attempt` counts a managed job's recoveries: after each, the server has a new log.
    """

    def __init__(
        self, fetch: Fetch, nodes: int, request: LogRequest, emit: Emit, attempt: Callable[[], int] = int
    ) -> None:
        if request.node is not None and request.node >= nodes:
            raise UsageError(f"the job has {nodes} node(s); --node takes 0 to {nodes - 1}")
        self._fetch, self._nodes, self._request, self._emit = fetch, nodes, request, emit
        self._seen = 0
        self._current_attempt, self._attempt_seen = attempt, 0
        self._silence = _SHORTEST_SILENCE
        self._once = notices.Once()

    def run(self) -> None:
        request = self._request
        following = request.follow and not request.over.is_set()
        if request.tail is not None:
            kept: dict[str | None, deque[Chunk]] = defaultdict(functools.partial(deque, maxlen=request.tail))
            self._read(lambda chunk: kept[chunk.origin.node].append(chunk), retry.PLAIN)
            for chunk in [chunk for chunks in kept.values() for chunk in chunks]:
                self._emit(chunk)
            if not following:
                return
        while following and not request.over.is_set():
            retry.call(lambda: self._response(self._emit, follow=True), retry.FOLLOWER)
            request.over.wait(2)
            scope.check()
        # The combined log grows for a moment after the job has ended, so a follower reads it once more.
        self._read(self._emit, retry.FOLLOWER if following else retry.PLAIN)

    def _read(self, take: Callable[[Chunk], None], budget: retry.Budget) -> None:
        while not retry.call(lambda: self._response(take, follow=False), budget):
            pass

    def _response(self, take: Callable[[Chunk], None], follow: bool) -> bool:
        """Return whether the response ended cleanly. Raises TransientError only if it gave nothing new."""
        if (attempt := self._current_attempt()) > self._attempt_seen:
            self._begin_attempt(attempt)
        before, count = self._seen, 0
        last: combined.NodeLine | None = None

        def is_late(quiet: float) -> bool:
            if not follow:
                return quiet > CALL_SECONDS
            return quiet > (_SILENCE_AFTER_THE_END if self._request.over.is_set() else self._silence)

        try:
            for raw in (line for data in self._fetch(follow, is_late) for line in lines.split(data)):
                line = combined.parse(raw)
                if count and combined.is_start(raw) and (attempt := self._current_attempt()) > self._attempt_seen:
                    self._begin_attempt(attempt)
                    before = count = 0
                if line is None and (last is None or combined.is_chatter(raw) or combined.is_verdict(raw)):
                    last = None
                    if raw.strip() and not combined.is_chatter(raw) and not self._request.quiet:
                        self._once.say(f"SkyPilot: {combined.plain(raw)}")
                    continue
                # The server turns `\r` into a newline, so a line with no prefix goes on from the one before.
                last = line or (last and last._replace(data=raw))
                count += 1
                if last and count > self._seen:
                    self._seen = count
                    self._pass_on(last, take)
        except TransientError as error:
            if follow and isinstance(error, SilenceError):
                self._silence = min(self._silence * 2, _LONGEST_SILENCE)
            elif self._seen == before:
                raise
            return False
        return True

    def _begin_attempt(self, attempt: int) -> None:
        if self._seen:
            notices.say("the job has been recovered; following its new cluster")
        self._attempt_seen, self._seen = attempt, 0

    def _pass_on(self, line: combined.NodeLine, take: Callable[[Chunk], None]) -> None:
        wanted = self._request.node
        if wanted is None or wanted == (0 if line.rank is None and line.node == "head" else line.rank):
            take(
                Chunk(Origin(node=line.node if self._nodes > 1 and wanted is None else None, rank=line.rank), line.data)
            )
