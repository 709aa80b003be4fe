"""Stopping a job, and never on a guess."""

from __future__ import annotations

import functools
import time
from dataclasses import replace

from ..model import GONE, Gap, JobStatus
from ..model.errors import CannotAskError, GoneError, NotFoundError, TransientError, WaitTimeoutError
from ..streams import notices, scope
from . import logs
from .asking import NoAnswer, ask
from .tracker import Tracker

TIMEOUT_SECONDS = 120.0


def cancel(tracker: Tracker, wait: bool = False, timeout: float = TIMEOUT_SECONDS) -> JobStatus:
    """Return the state after the cancel. An inferred end does not stop it: the job's processes may still run."""
    status = tracker.read()
    if status.reason == GONE and not status.pods:
        raise NotFoundError("\n  ".join((f"cannot cancel {tracker}. {status.message}", *status.notes)))
    tracker.subject.refuse_to_guess()
    notes: tuple[str, ...] = ()
    if status.confirmed and status.finished:
        notes = ("It had already ended; nothing was cancelled.",)
    else:
        keep_log = functools.partial(_keep_log, tracker)
        try:
            _, end = ask(tracker.subject, tracker.sources.for_state(), lambda source: source.cancel(keep_log))
        except NoAnswer as silence:
            raise silence.error(f"cannot cancel {tracker}") from None
        status = tracker.accept(end) if end else tracker.read()
    if wait:
        notes += _await_survivors(tracker, timeout)
        status = tracker.read()
    logs.keep_tail(tracker)
    return replace(status, notes=(*notes, *status.notes))


def _keep_log(tracker: Tracker) -> None:
    try:
        logs.keep_now(tracker, Gap("the log was stored just before the job was cancelled"))
    except CannotAskError as error:
        notices.say(f"cancelling without a copy of the log, which goes with the pods: {error}")


def _await_survivors(tracker: Tracker, timeout: float) -> tuple[str, ...]:
    """Return when nothing of the job runs, or with a note if there is no way to see that."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            _, left = ask(tracker.subject, tracker.sources.for_state(), lambda source: source.survivors())
        except NoAnswer as silence:
            if silence.first(GoneError):
                return ()
            if not (fault := silence.first(TransientError)) or (
                tracker.last and tracker.last.finished and not tracker.subject.pin.uid
            ):
                return ("Whether its processes are gone could not be seen.", *silence.lines())
            left = [f"whatever cannot be asked ({fault})"]
        if not left:
            return ()
        if time.monotonic() >= deadline:
            raise WaitTimeoutError(f"{tracker} was cancelled, but this remains: {'; '.join(left)}", tracker.last)
        scope.sleep(0.5)
