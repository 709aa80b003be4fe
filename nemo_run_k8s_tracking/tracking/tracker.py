"""One job: its state as the best source has it, reconciled with the record.

It alone calls the keeper.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ..archive.copies import Copy
from ..archive.jobs import StoredJob
from ..kinds.protocols import RECORDER, StateReader, Watcher
from ..kinds.query import Batch, LogRequest, Query
from ..model import Chunk, Gap, JobStatus, is_inferred_end
from ..model.answers import (
    Absence,
    Absent,
    Answer,
    Found,
    Miss,
    Quality,
    Refused,
    error_from,
    is_absent,
)
from ..streams import notices, retry, scope
from ..streams.meter import Progress
from ..streams.tails import LastBytes
from . import conclusions
from .inquiry import Inquiry
from .keeper import Keeper

_SECOND_OPINION_SECONDS = 1.0


class Tracker:
    """Safe to share between threads."""

    def __init__(
        self, query: Query, stored: StoredJob | None = None, cancel_refusal: Refused | None = None
    ) -> None:
        self.inquiry = Inquiry(query, cancel_refusal)
        self.last: JobStatus | None = None
        self.answered_by: StateReader | None = None  # None if the last reading was not a source's.
        self.is_in_outage = False  # A wait has had no reading since its last try.
        self._is_first_hand = False
        self._was_answered = False
        self._keeper = Keeper(self.inquiry, stored)

    def __str__(self) -> str:
        return str(self.inquiry)

    @property
    def title(self) -> str:
        """Its name with its task's, for where several tasks may be in view."""
        task = self.inquiry.identity.task
        return f"task {task} ({self})" if task else str(self)

    @property
    def stored(self) -> StoredJob | None:
        return self._keeper.stored

    def stored_end(self) -> JobStatus | None:
        return self.stored.end() if self.stored else None

    def stored_log(self) -> Copy | None:
        return self._keeper.best_copy()

    def read(self, batch: Batch | None = None) -> JobStatus | Miss:
        """Return one reading, or why there is none."""
        end = self.stored_end()
        sources = self._sources_to_ask(end)
        # With the end at hand, no source is worth waiting for.
        answers = self.inquiry.ask(sources, _read_state, retry.ONCE if end else None, batch)
        chosen = self.inquiry.choose(answers)
        if isinstance(chosen, Found):
            self.answered_by = next(source for source in sources if source.name == chosen.source)
            self._is_first_hand = chosen.quality is Quality.EXACT
            self._was_answered = True
            return self.accept(chosen.reading)
        self.answered_by = None
        if end:
            if is_absent(chosen, Absence.GONE):
                self._keeper.keep_gone()
            return self.accept(end)
        last_seen = self.stored.last_seen() if self.stored else self.last
        if isinstance(chosen, Absent):
            gone = conclusions.when_absent(
                self.inquiry.identity, answers, last_seen, is_stored=bool(self.stored)
            )
            return self.accept(gone) if gone else chosen
        return chosen

    def read_settled(self) -> JobStatus | Miss:
        """Like `read`, but an inferred end stands only if a second reading agrees."""
        status = self.read()
        while isinstance(status, JobStatus) and is_inferred_end(status):
            previous = status
            scope.sleep(_SECOND_OPINION_SECONDS)
            status = self.read()
            if isinstance(status, JobStatus) and status.finished and status.state is previous.state:
                break
        return status

    def require(self, reading: JobStatus | Miss) -> JobStatus:
        """Return the reading, or raise the error for there being none."""
        if not isinstance(reading, JobStatus):
            raise error_from(reading, f"no answer about {self}")
        return reading

    def watch(self, min_interval: Callable[[], float]) -> Iterator[JobStatus | None]:
        """Yield what the source that last answered sees from now on.

        None means that the job is absent, or that another source may know more of its end.
        """
        source = self.answered_by
        if not (isinstance(source, Watcher) and self._is_first_hand):
            return
        query = replace(self.inquiry.query, budget=self.inquiry.budget())
        for answer in source.watch(query, min_interval):
            self.inquiry.take(source, answer)
            if isinstance(answer, Absent):
                yield None
            if isinstance(answer, Found) and answer.quality is Quality.INCOMPLETE:
                yield None
            if not isinstance(answer, Found) or answer.quality is not Quality.EXACT:
                return
            if self.inquiry.identity != query.identity:
                return  # More is known of the job now than this watch was told.
            yield answer.reading

    def accept(self, status: JobStatus) -> JobStatus:
        """Keep a reading, and return it, or the stored end if that knows better."""
        identity = self.inquiry.identity
        status = replace(
            status,
            job_id=status.job_id or identity.job_id,
            namespace=status.namespace or identity.namespace,
            experiment=status.experiment or identity.experiment,
            task=status.task or identity.task,
        )
        self._keeper.keep_state(status)
        self.last = conclusions.reconciled(status, self.stored_end())
        self.inquiry.note_state(self.last)
        self.is_in_outage = False
        if self.inquiry.once.forget("outage"):
            notices.say(f"{self} can be asked again")
        return self.last

    def report_outage(self, error: Exception) -> None:
        self.is_in_outage = True
        self.inquiry.once.say(f"the state is UNKNOWN for now; {error}", key="outage")

    def pin(self) -> None:
        """Store what is known of a job that has just been launched."""
        self._keeper.keep_identity()

    def pin_down(self) -> None:
        """Ask every source, so that the pin holds the server's row and then the pods."""
        for source in self._state_readers():
            if source.name != RECORDER:
                self.inquiry.ask([source], _read_state)
                self.pin()

    def keep_log_of_end(self) -> None:
        """Store the end of the log, once, if a source has shown the job's end."""
        if self._was_answered and self.last and not self.inquiry.query.access.is_recorder:
            self._keeper.keep_log_of_end(self.last)

    def keep_followed_log(self, seen: LastBytes, from_the_start: bool) -> None:
        """Store the end of what a follower has seen, if the pods can no longer give it."""
        if self.last:
            self._keeper.keep_followed_log(seen, from_the_start, self.last)

    def keep_log_before_cancel(self, status: JobStatus) -> None:
        """Store the end of a log that is about to be lost. Raises CannotAskError."""
        self._keeper.keep_log_before_cancel(status)

    def save(self, status: JobStatus, request: LogRequest, progress: Progress) -> Copy | None:
        """Store the state and the whole log. Raises OSError."""
        return self._keeper.keep_everything(
            status, request, progress, latest=lambda: self.last or status
        )

    def record(self, request: LogRequest, stored: Callable[[Chunk | Gap], None]) -> None:
        """Store the log as it is written. Raises OSError and TrackingError."""
        self._keeper.record(request, stored)

    def _state_readers(self) -> list[StateReader]:
        return [source for source in self.inquiry.by_authority() if isinstance(source, StateReader)]

    def _sources_to_ask(self, end: JobStatus | None) -> Sequence[StateReader]:
        """After the end, all there is to learn is what the pods hold, and a missing code."""
        sources = self._state_readers()
        if end is None:
            return sources
        if self.stored and self.stored.is_gone:
            return []
        if self.inquiry.is_on_kubernetes:
            return sources[:1]
        return sources[::-1] if conclusions.lacks_its_code(end) else []


def _read_state(source: StateReader, query: Query) -> Answer[JobStatus]:
    return source.read_state(query)
