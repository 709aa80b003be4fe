"""A job's state: the best that any source knows, reconciled with the record."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from ..archive.store import RECORD, Record, best_effort
from ..model import GONE, JobStatus, State
from ..model.errors import CannotAskError, GoneError, NotFoundError, TrackingError, TransientError
from ..sources import Sources
from ..sources.base import KUBERNETES, SKYPILOT, LastResort, Source, Subject
from ..streams import notices, scope
from .asking import NoAnswer, ask

_SECOND_OPINION_SECONDS = 1.0
_FIRST_POLL_SECONDS, _OUTAGE_POLL_SECONDS = 0.25, 5.0
_REFUSALS_TOLERATED = 2


class Tracker:
    """Safe to share between threads."""

    def __init__(self, subject: Subject, record: Record | None = None) -> None:
        self.subject = subject
        self.sources = Sources(subject)
        self.record = record
        self.last: JobStatus | None = None
        self.answered: Source | None = None
        self.tail_tried = False
        self._possible_record: Record | None = None

    def __str__(self) -> str:
        pin = self.subject.pin
        return f"job {pin.job_id} of {pin.cluster}" if pin.job_id and pin.kind == SKYPILOT else pin.cluster

    def recorded_end(self) -> JobStatus | None:
        return self.record.end() if self.record else None

    def open_record(self) -> Record:
        """Return the record, with all that is known of the pin stored in it. Raises OSError."""
        self.record = self.record or Record.for_pin(self.subject.pin)
        self.record.save_pin(self.subject.pin)
        return self.record

    def read(self) -> JobStatus:
        """Return one reading."""
        end = self.recorded_end()
        self.subject.end_is_known = end is not None
        sources = self.sources.for_state()
        if end:  # All that is left to learn is what the pods still hold.
            sources = sources[:1] if self.subject.on_kubernetes else []
        try:
            self.answered, status = ask(self.subject, sources, lambda source: source.status())
        except NoAnswer as silence:
            self.answered = None
            status = end or self._without_answer(silence)
        return self.accept(status)

    def settled(self, status: JobStatus) -> JobStatus:
        """An inferred end stands only if a second reading agrees."""
        while status.finished and not status.confirmed:
            scope.sleep(_SECOND_OPINION_SECONDS)
            previous, status = status, self.read()
            if status.finished and status.state is previous.state:
                break
        return status

    def wait(self, show: Callable[[JobStatus], None] = lambda status: None, *, persistent: bool = False) -> JobStatus:
        """Return the end. It outlasts outages; with `persistent`, also refusals and a job that is not found."""
        pause, refusals = _FIRST_POLL_SECONDS, 0
        while True:
            asked = time.monotonic()
            try:
                before, status = self.last, self.settled(self.read())
            except (CannotAskError, NotFoundError) as error:
                refusals = 0 if isinstance(error, TransientError) else refusals + 1
                if not persistent and (self.last is None or refusals > _REFUSALS_TOLERATED):
                    raise
                self.report_outage(error)
            else:
                refusals, took = 0, time.monotonic() - asked
                show(status)
                if status.finished:
                    return status
                if self._watch(show):
                    continue
                changed = not before or before.state is not status.state
                pause = max(took, _FIRST_POLL_SECONDS if changed else pause)  # A slow source is not to be kept busy.
            pause = min(pause, self.answered.poll_seconds if self.answered else _OUTAGE_POLL_SECONDS)
            scope.sleep(pause)
            pause *= 2

    def report_outage(self, error: Exception) -> None:
        self.subject.once.say(f"the state is UNKNOWN for now; {error}", key="outage")

    def pin_down(self) -> None:
        """Ask every source in turn, so that the pin holds the server's row and then the pods that show it."""
        for source in self.sources.for_state():
            with contextlib.suppress(TrackingError):
                source.status()
            with best_effort():
                self.open_record()

    def accept(self, status: JobStatus) -> JobStatus:
        """Record a reading, and return it, or the recorded end if that knows better."""
        pin = self.subject.pin
        status = replace(status, job_id=status.job_id or pin.job_id, namespace=status.namespace or pin.namespace)
        if not self.record and self.subject.verified:
            # A job that is only looked at gets a record when it ends, unless someone has saved it already.
            self._possible_record = self._possible_record or Record.for_pin(pin)
            if pin.app_id or status.finished or self._possible_record.exists:
                self.record = self._possible_record
        if self.record and status.source != RECORD and status.reason != GONE:
            with best_effort():
                self.open_record().save_status(status)
        if (end := self.recorded_end()) and not (status.confirmed and status.state is end.state):
            notes = status.notes if status.finished else ()
            status = replace(end, pods=status.pods, idle_gpus=status.idle_gpus, notes=notes)
        if self.subject.once.forget("outage"):
            notices.say(f"{self} can be asked again")
        self.last = status
        return status

    def _watch(self, show: Callable[[JobStatus], None]) -> bool:
        """Show readings until one looks like an end, and return whether one did."""
        with contextlib.suppress(CannotAskError, NotFoundError):
            for status in self.answered.watch() if self.answered else ():
                if status.finished:
                    return True
                show(status if status == self.last else self.accept(status))
        return False

    def _without_answer(self, silence: NoAnswer) -> JobStatus:
        if poorer := silence.first(LastResort):
            status: JobStatus = poorer.answer()
            return status
        pin, error, gone = self.subject.pin, silence.error(f"no answer about {self}"), silence.first(GoneError)
        # With no pin there is no telling a job that is gone from one that is elsewhere, and the message says so.
        unpinned = pin.app_id and not self.record and isinstance(silence.misses.get(KUBERNETES), NotFoundError)
        if not gone and not (unpinned and isinstance(error, NotFoundError)):
            raise error from None
        seen = self.record.last_seen() if self.record else self.last
        if seen and seen.state.is_terminal:
            return replace(seen, pods=(), notes=("Its pods are gone; this is the last thing that was seen.",))
        message = (
            "The job is gone, outcome not seen."
            if gone
            else "The job is gone, outcome not seen, or it runs where this machine cannot see it."
        )
        return JobStatus(
            state=State.UNKNOWN,
            source=RECORD if self.record else KUBERNETES,
            reason=GONE,
            message=message + (f" It was last seen {seen.state}." if seen and not seen.finished else ""),
            kind=pin.kind,
            cluster=pin.cluster,
            name=pin.task,
            submitted_at=pin.submitted_at,
            notes=silence.lines(),
        )
