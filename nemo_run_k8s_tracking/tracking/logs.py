"""A job's log and the record: which of the two to read, and keeping the one in the other."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ..archive import logs as copies
from ..archive.store import best_effort
from ..model import GONE, Chunk, Emit, Gap, JobStatus, Origin
from ..model.errors import CannotAskError, NotFoundError
from ..sources.base import LogRequest
from ..streams import notices, scope
from .live_log import read_now, read_until_over
from .tracker import Tracker

_KEEP_SECONDS = 30.0


def read(tracker: Tracker, request: LogRequest, emit: Emit, *, persistent: bool = False) -> None:
    """Emit the log; with `follow`, until the job has ended."""
    if request.follow or not tracker.last:
        request = replace(request, follow=not _has_ended(tracker, persistent) and request.follow)
    copy = _stored(tracker)
    if copy and _is_the_best_there_is(copy, tracker):
        copy.replay(emit, request.tail, request.node)
    else:
        read_until_over(tracker, request, emit, copy, persistent)
        keep_tail(tracker)


def save(tracker: Tracker, follow: bool, progress: Callable[[int], None] = lambda size: None) -> tuple[JobStatus, Path]:
    """Copy the state and the log into the record. Returns the state, and the folder with the log."""
    status = tracker.settled(tracker.last or tracker.read())
    if status.reason == GONE and not tracker.record:
        raise NotFoundError(f"there is nothing to save of {tracker}. {status.message}")
    try:
        record = tracker.open_record()
        if status.reason != GONE:
            record.save_status(status)
        copy = copies.best_copy(record.folder)
        if not (copy and (_is_the_best_there_is(copy, tracker) or status.reason == GONE)):
            try:
                _copy_all(tracker, follow and not status.finished, progress)
            except NotFoundError:
                if not copy:
                    raise
            copy = copies.best_copy(record.folder)
    except OSError as error:
        raise CannotAskError(f"cannot write the record: {error}; free some space, or set NEMO_K8S_HOME") from None
    if copy and copy.extent == copies.TAIL:
        notices.say("the job's pods are gone, and the record holds only the last 1 MiB of its log")
    return tracker.last or status, copy.folder if copy else record.folder


def keep_tail(tracker: Tracker) -> None:
    """Store the end of the log of a job whose end has been recorded, unless it is there already."""
    if tracker.answered and not tracker.tail_tried and tracker.recorded_end():
        tracker.tail_tried = True
        copy = _stored(tracker)
        if not copy or copy.extent == copies.PARTIAL:
            with contextlib.suppress(CannotAskError):
                keep_now(tracker)


def keep_now(tracker: Tracker, caveat: Gap | None = None) -> None:
    """Store the log's last mebibyte; or, if someone has begun to save all of it, the rest. Raises CannotAskError."""

    def late() -> CannotAskError:
        return CannotAskError(f"it took more than {_KEEP_SECONDS:.0f} s to read")

    with best_effort(), contextlib.suppress(NotFoundError):
        if _stored(tracker):
            with contextlib.suppress(CannotAskError):
                scope.within(_KEEP_SECONDS, lambda: _copy_all(tracker, False, lambda size: None, caveat), late)
                return
        share = copies.TAIL_BYTES // max(1, len(tracker.last.pods) if tracker.last else 1)
        keeper = copies.TailKeeper(share)
        request = LogRequest(tail_bytes=share + 1, quiet=True)  # One byte more than is kept shows whether that is all.
        scope.within(_KEEP_SECONDS, lambda: read_now(tracker, request, keeper), late)
        if caveat := caveat or _still_writing(tracker, keeper.origins):
            keeper(caveat)
        keeper.store(tracker.open_record().folder)


def _still_writing(tracker: Tracker, origins: Iterable[Origin]) -> Gap | None:
    """A job can end before all its containers have, and the last to go often print the traceback."""
    pods = tracker.last.pods if tracker.last else ()
    running = {(pod.name, each.name) for pod in pods for each in pod.containers if each.state == "running"}
    late = sorted({each.pod or "" for each in origins if not each.file and (each.pod, each.container) in running})
    return Gap(f"the log was stored while pod {', '.join(late)} was still running") if late else None


def _is_the_best_there_is(copy: copies.Copy, tracker: Tracker) -> bool:
    """While all its pods run, their files may hold more: a copy may be the server's, or have been taken early."""
    running = {pod.name for pod in tracker.last.pods if pod.phase == "Running"} if tracker.last else set()
    return copy.is_complete and not (running and running >= {origin.pod for origin, _ in copy.parts if origin.pod})


def _has_ended(tracker: Tracker, persistent: bool) -> bool:
    if tracker.last and tracker.last.confirmed and tracker.last.finished:
        return True
    try:
        return tracker.settled(tracker.read()).finished
    except (CannotAskError, NotFoundError):
        if persistent:
            return False
        raise


def _stored(tracker: Tracker) -> copies.Copy | None:
    with best_effort():
        return copies.best_copy(tracker.record.folder) if tracker.record else None
    return None


def _copy_all(tracker: Tracker, follow: bool, progress: Callable[[int], None], caveat: Gap | None = None) -> None:
    with contextlib.closing(copies.Writer(tracker.open_record().folder)) as writer:
        have, ended_before = writer.have(), bool(tracker.recorded_end())
        stored = sum(have.values())

        def emit(item: Chunk | Gap) -> None:
            writer(item)
            progress(stored + writer.written)
            if isinstance(item, Gap):
                notices.say(f"gap: {item.message}")

        request = LogRequest(follow=follow, resume=have, lines_had=writer.lines_of, quiet=True)
        read_until_over(tracker, request, emit, None, persistent=False)
        whole = ended_before or caveat or (follow and tracker.recorded_end())
        if whole and (caveat := caveat or _still_writing(tracker, writer.origins)):
            writer(caveat)
        writer.finish(copies.WHOLE if whole else copies.PARTIAL)
