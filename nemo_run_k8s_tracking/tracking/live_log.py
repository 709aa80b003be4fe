"""A job's log from the best source that has it."""

from __future__ import annotations

from collections.abc import Callable

from ..archive.logs import Copy
from ..model import Chunk, Emit, Gap
from ..model.errors import CannotAskError, NotFoundError, TransientError, UnauthorizedError
from ..sources.base import LastResort, LogRequest, Source
from ..streams import retry, scope
from .asking import NoAnswer, ask
from .tracker import Tracker


class _BrokeOff(Exception):
    """A log failed after some of it was passed on. Neither a retry nor another source may begin it again."""


def read_until_over(tracker: Tracker, request: LogRequest, emit: Emit, copy: Copy | None, persistent: bool) -> None:
    def await_end() -> None:
        tracker.wait(persistent=persistent)
        request.over.set()

    with scope.Threads() as threads:
        if request.follow:
            threads.start(await_end)
        threads.start(lambda: read_now(tracker, request, emit, copy))
        threads.wait()


def read_now(tracker: Tracker, request: LogRequest, emit: Emit, fallback: Copy | None = None) -> None:
    delivered = False

    def watched(item: Chunk | Gap) -> None:
        nonlocal delivered
        delivered = delivered or isinstance(item, Gap) or bool(item.data)
        emit(item)

    def guarded(read: Callable[[], None]) -> None:
        try:
            read()
        except (CannotAskError, NotFoundError) as error:
            if not delivered:
                raise
            if isinstance(error, CannotAskError):
                raise _BrokeOff(f"the log of {tracker} broke off: {error}") from None
            emit(Gap(f"the end of the log of {tracker} may be missing: {error}"))

    def from_source(source: Source) -> None:
        guarded(lambda: source.logs(request, watched))

    def attempt() -> None:
        waiting = request.follow and not request.over.is_set()
        sources = tracker.sources.for_logs()
        try:
            # The server's log is no better than a complete copy.
            ask(tracker.subject, sources[:1] if fallback and fallback.is_complete else sources, from_source)
        except NoAnswer as silence:
            poorer, error = silence.first(LastResort), silence.error(f"no log of {tracker}")
            if fallback and not waiting:
                fallback.replay(emit, request.tail, request.node)
            elif poorer and not (request.quiet and tracker.recorded_end()):  # It must not be stored as the job's log.
                guarded(poorer.answer)
            elif waiting and (isinstance(error, NotFoundError) or silence.first(UnauthorizedError) is not None):
                raise TransientError(str(error)) from None  # The wait beside this thread decides when to give up.
            else:
                raise error from None

    try:
        retry.call(attempt, retry.FOLLOWER if request.follow else retry.ONCE)
    except _BrokeOff as error:
        raise CannotAskError(str(error)) from None
