"""A job's log: read from the best source, and kept in the record."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from .. import notices, scope
from ..errors import CannotAskError, NotFoundError, TransientError
from ..kube import retry
from ..model import GONE, Chunk, Emit, Gap, JobStatus
from ..record import logs as copies
from ..record.store import best_effort
from ..sources.base import LastResort, LogRequest, Source
from .asking import NoAnswer, ask
from .tracker import Tracker

_KEEP_TAIL_SECONDS = 30.0


class _BrokeOff(Exception):
    """A log failed after some of it was passed on. Neither a retry nor another source may begin it again."""


def read(tracker: Tracker, request: LogRequest, emit: Emit, *, persistent: bool = False) -> None:
    """Emit the log; with `follow`, until the job has ended."""
    if request.follow or not tracker.subject.verified:
        request = replace(request, follow=request.follow and not _has_ended(tracker, persistent))
    copy = _stored(tracker)
    if copy and copy.is_complete:
        copy.replay(emit, request.tail, request.node)
    else:
        _read_until_over(tracker, request, emit, copy, persistent)
        keep_tail(tracker)


def save(tracker: Tracker, follow: bool, progress: Callable[[int], None] = lambda size: None) -> tuple[JobStatus, Path]:
    """Copy the state and the log into the record. Returns the state, and the folder with the log."""
    status = tracker.settled(tracker.last or tracker.read())
    try:
        record = tracker.open_record()
        if status.reason != GONE:
            record.save_status(status)
        copy = copies.best_copy(record.folder)
        if not (copy and (copy.is_complete or (status.finished and not tracker.answered))):
            with contextlib.closing(copies.Writer(record.folder)) as writer:
                status = _copy(tracker, writer, follow and not status.finished, progress) or status
                writer.finish(copies.WHOLE if status.confirmed and status.finished else copies.PARTIAL)
            copy = copies.best_copy(record.folder)
    except OSError as error:
        raise CannotAskError(f"cannot write the record: {error}; free some space, or set NEMO_K8S_HOME") from None
    if copy and copy.extent == copies.TAIL:
        notices.say("the job's pods cannot be read, and the record holds only the last 1 MiB of its log")
    return status, copy.folder if copy else record.folder


def keep_tail(tracker: Tracker) -> None:
    """Store the end of the log of a job whose end has been recorded, unless it is there already."""
    if tracker.answered and not tracker.tail_tried and tracker.recorded_end():
        tracker.tail_tried = True
        copy = _stored(tracker)
        if not copy or copy.extent == copies.PARTIAL:
            store_tail(tracker)


def store_tail(tracker: Tracker, caveat: Gap | None = None) -> None:
    share = copies.TAIL_BYTES // max(1, len(tracker.last.pods) if tracker.last else 1)
    keeper = copies.TailKeeper(share)
    request = LogRequest(tail_bytes=share + 1, quiet=True)  # One byte more than is kept shows whether that is all.
    with best_effort(), contextlib.suppress(CannotAskError, NotFoundError):
        scope.within(_KEEP_TAIL_SECONDS, lambda: _read_live(tracker, request, keeper), CannotAskError)
        if caveat:
            keeper(caveat)
        keeper.store(tracker.open_record().folder)


def _has_ended(tracker: Tracker, persistent: bool) -> bool:
    try:
        return bool(tracker.recorded_end()) or tracker.settled(tracker.read()).finished
    except TransientError:
        if persistent:
            return False
        raise


def _stored(tracker: Tracker) -> copies.Copy | None:
    with best_effort():
        return copies.best_copy(tracker.record.folder) if tracker.record else None
    return None


def _copy(tracker: Tracker, writer: copies.Writer, follow: bool, progress: Callable[[int], None]) -> JobStatus | None:
    have = writer.have()
    stored = sum(have.values())

    def emit(item: Chunk | Gap) -> None:
        writer(item)
        progress(stored + writer.written)
        if isinstance(item, Gap):
            notices.say(f"gap: {item.message}")

    _read_until_over(tracker, LogRequest(follow=follow, resume=have, quiet=True), emit, None, persistent=False)
    return tracker.last if follow else None


def _read_until_over(
    tracker: Tracker, request: LogRequest, emit: Emit, copy: copies.Copy | None, persistent: bool
) -> None:
    def await_end() -> None:
        tracker.wait(persistent=persistent)
        request.over.set()

    with scope.Threads() as threads:
        if request.follow:
            threads.start(await_end)
        threads.start(lambda: _read_live(tracker, request, emit, copy))
        threads.wait()


def _read_live(tracker: Tracker, request: LogRequest, emit: Emit, fallback: copies.Copy | None = None) -> None:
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
        try:
            ask(tracker.subject, tracker.sources.for_logs(), from_source)
        except NoAnswer as silence:
            poorer, error = silence.first(LastResort), silence.error(f"no log of {tracker}")
            if fallback and not waiting:
                fallback.replay(emit, request.tail, request.node)
            elif poorer and not (request.quiet and tracker.recorded_end()):  # It must not be stored as the job's log.
                guarded(poorer.answer)
            elif waiting and isinstance(error, NotFoundError):
                raise TransientError(str(error)) from None  # The wait beside this thread decides when to give up.
            else:
                raise error from None

    try:
        retry.call(attempt, retry.FOLLOWER if request.follow else retry.ONCE)
    except _BrokeOff as error:
        raise CannotAskError(str(error)) from None
