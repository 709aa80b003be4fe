"""The requests for one container's log. Each resumes where the one before left off."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...model.errors import CannotAskError, NotFoundError, SilenceError, TransientError
from ...streams import retry
from ..api import READ_SECONDS, Api, Response
from .cursor import Cursor, Piece
from .options import LARGEST_COUNT, LogOptions
from .request import open_log

# A stalled stream looks like a quiet one, so both are reopened: soon after output, and rarely in a
# long silence.
_SHORTEST_SILENCE = 4.0
_LONGEST_SILENCE = 30.0
_READINGS_OF_A_GROWING_LINE = 4

Sink = Callable[[list[Piece]], None]


@dataclass(frozen=True)
class Endpoint:
    """Where one container's log is served."""

    api: Api
    namespace: str
    pod: str
    container: str
    options: LogOptions
    began: float = field(default_factory=time.monotonic)

    @contextlib.contextmanager
    def open(self, since_time: str | None, **arguments: object) -> Iterator[Response]:
        arguments |= {
            "container": self.container,
            "timestamps": True,
            "insecure_skip_tls_verify_backend": self.options.insecure_skip_tls_verify_backend,
        }
        response = open_log(self.api, self.namespace, self.pod, since_time, arguments)
        with contextlib.closing(response):
            yield response

    @property
    def since_seconds(self) -> int | None:
        """`--since`, as counted from when the user asked."""
        if self.options.since is None:
            return None
        return max(1, round(self.options.since + time.monotonic() - self.began))


class Reader:
    """Passes each new piece of the log to `sink`.

    Its methods raise PlaceLost, KubeletError and the API's errors. A connection that is cut after
    it has brought something new is not an error.
    """

    def __init__(self, endpoint: Endpoint, sink: Sink) -> None:
        self.cursor = Cursor()
        self.may_skip = False  # Nothing more is to be had after our place. New lines clear it.
        self._endpoint = endpoint
        self._sink = sink
        self._silence = _SHORTEST_SILENCE
        self._deliveries = 0
        self._withheld: list[Piece] = []

    def stream(self) -> None:
        """Follow the current file for as long as one connection lasts."""
        before = self._deliveries
        try:
            self._request(follow=True)
        except TransientError as error:
            if self._deliveries > before:
                self._silence = _SHORTEST_SILENCE
            elif isinstance(error, SilenceError):
                self._silence = min(self._silence * 2, _LONGEST_SILENCE)
            else:
                raise

    def read(self, budget: retry.Budget, previous: bool = False, tail: int | None = None) -> None:
        """Read a file to its present end.

        `tail` counts records, and applies if nothing was read yet.
        """
        attempt = functools.partial(self._ends_cleanly, previous, tail)
        lines_begun = 0
        ends: list[int] = []
        while True:
            if not retry.call(attempt, budget):
                continue
            if self.cursor.lines_begun != lines_begun:
                lines_begun = self.cursor.lines_begun
                ends.clear()
            # An end in mid-line may be a cut that a proxy wound up. Reading again tells.
            end = self.cursor.unfinished
            if not end or end in ends or len(ends) >= _READINGS_OF_A_GROWING_LINE:
                self.flush()
                return
            ends.append(end)

    def flush(self) -> None:
        """Pass on the last line although it has no newline."""
        self._deliver(self.cursor.flush())

    def anchor(self) -> None:
        """Prepare to resume from the end of a tail, which has not shown what comes before it."""
        if not self.cursor.since_time:
            return
        with contextlib.suppress(CannotAskError, NotFoundError):  # At worst there will be a gap.
            with self._endpoint.open(self.cursor.since_time) as response:
                found = self.cursor.look_behind(response.chunks())
            if not found and self.cursor.lines_begun == 1:
                with self._endpoint.open(None) as response:
                    self.cursor.find_line_start(response.chunks())

    def _ends_cleanly(self, previous: bool, tail: int | None) -> bool:
        before = self._deliveries
        try:
            self._request(previous=previous, tail=tail)
        except TransientError:
            if self._deliveries == before:
                raise
            return False
        return True

    def _request(
        self, follow: bool = False, previous: bool = False, tail: int | None = None
    ) -> None:
        if self._withheld:
            self._withheld = []
            self.cursor = Cursor()
        options = self._endpoint.options
        since_time = self.cursor.since_time
        arguments: dict[str, object] = {"follow": follow, "previous": previous}
        if not since_time:
            since_time = options.since_time
            arguments["since_seconds"] = self._endpoint.since_seconds
            arguments["tail_lines"] = tail and min(tail, LARGEST_COUNT)

        with self._endpoint.open(since_time, **arguments) as response:
            self.cursor.rewind(self.may_skip)
            for data in response.chunks(self._silence if follow else READ_SECONDS):
                pieces = self.cursor.feed(data, live=follow and not options.grep)
                if tail and self.cursor.lines_begun < 2:
                    # A tail may begin in mid-line, where no other request can resume.
                    self._withheld += pieces
                else:
                    self._deliver(pieces)
        self.cursor.check()

    def _deliver(self, pieces: list[Piece]) -> None:
        batches = [[piece] for piece in self._withheld]
        self._withheld = []
        for batch in filter(None, [*batches, pieces]):
            self._deliveries += 1
            self.may_skip = False
            self._sink(batch)
