"""One job: asking its sources in turn, and storing its state.

This is the only place where what the sources learn is merged. `choice.py` says in which order they
are asked, and which answer wins.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from ..archive import copies, history, jobs, merging
from ..archive.copies import Copy
from ..archive.files import best_effort
from ..archive.jobs import StoredJob
from ..kinds import registry
from ..kinds.batches import Batch, Turn
from ..kinds.protocols import KUBERNETES, RECORDER, SERVER, Source, StateReader, Watcher
from ..kinds.query import Query
from ..model import (
    GONE,
    Attempt,
    Identity,
    JobStatus,
    State,
    is_confirmed_end,
    is_inferred_end,
    present_nodes,
)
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
from . import choice
from .recorded import source as recorded

S = TypeVar("S", bound=Source)
T = TypeVar("T")

_SECOND_OPINION_SECONDS = 1.0


class Tracker:
    """Reads one job's state from its sources, and stores its end and its history. Thread-safe."""

    def __init__(
        self, query: Query, stored: StoredJob | None = None, cancel_refusal: Refused | None = None
    ) -> None:
        self.kind = registry.get(query.identity.kind)
        self.query = query
        self.stored = stored  # None while the job is only being looked at.
        self.cancel_refusal = cancel_refusal
        self.once = notices.Once()
        self.last: JobStatus | None = None
        self.settled: JobStatus | None = None  # The same, without a new inferred end.
        self.answered_by: StateReader | None = None  # None if the last reading was not a source's.
        self.was_answered = False  # by any source, ever
        self.is_in_outage = False  # A wait has had no reading since its last try.
        self.has_tried_to_save_log = False
        # For `attempts.py`. The earlier ones are here only if a recorder has told of them.
        self.follows_task = True
        self.successor: Tracker | None = None
        self.earlier_attempts: tuple[Attempt, ...] = ()
        self._is_first_hand = False
        self._end_seen_at = 0.0
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return self.kind.title(self.identity.cluster, self.identity.job_id)

    @property
    def identity(self) -> Identity:
        return self.query.identity

    @property
    def title(self) -> str:
        """Its name with its task's, for where several tasks may be in view."""
        task = self.identity.task
        return f"task {task} ({self})" if task else str(self)

    def jobs(self) -> list[Tracker]:
        """A job is an experiment of one task."""
        return [self]

    # Asking the sources

    def by_authority(self) -> Sequence[Source]:
        """Return the sources in the order in which they are asked for the state, or to cancel."""
        is_on_kubernetes = self.kind.is_on_kubernetes(self.identity)
        return self._in_order(choice.KUBERNETES_FIRST if is_on_kubernetes else choice.SERVER_FIRST)

    def by_log(self) -> Sequence[Source]:
        """Return the sources in the order in which they are asked for the log.

        A container's log is rotated away, and a failed job has often lost a pod.
        """
        has_failed = self.last and self.last.finished and self.last.state is not State.SUCCEEDED
        pods_have_it_all = self.kind.has_log_files and not has_failed
        return self._in_order(
            choice.KUBERNETES_FIRST if pods_have_it_all else choice.RECORDER_FIRST
        )

    def ask(
        self,
        sources: Sequence[S],
        question: Callable[[S, Query], Answer[T]],
        budget: retry.Budget | None = None,
        batch: Batch | None = None,
    ) -> list[Answer[T]]:
        """Return the answers of those that are worth asking after what the others have said.

        Each source is told what the others found.
        """
        answers: list[Answer[T]] = []
        for source in sources:
            if choice.is_worth_asking(source.name, answers):
                query = replace(self.query, budget=budget or self._budget(), batch=batch)
                answer = question(source, query)
                self._learn(answer)
                answers.append(replace(answer, source=source.name))
        return [answer for answer in answers if not choice.is_unused_store(answer)]

    def choose(self, answers: Sequence[Answer[T]]) -> Answer[T]:
        """Return the best answer, and say what the user should know of it."""
        chosen = choice.choose(answers)
        if isinstance(chosen, Found):
            for miss in choice.passed_over(answers, chosen):
                self.once.say(
                    choice.fallback_notice(miss, chosen), key=f"{chosen.source} for {miss.source}"
                )
            for remark in chosen.remarks:
                self.once.say(remark)
        return chosen

    def _in_order(self, order: Sequence[str]) -> list[Source]:
        first, *others = self.kind.sources
        sources: dict[str, list[Source]] = {
            KUBERNETES: [first],
            RECORDER: [recorded.SOURCE],
            SERVER: others,
        }
        return [source for name in order for source in sources[name]]

    def _budget(self) -> retry.Budget:
        """Kubernetes is waited for where it is the only hope."""
        is_only_hope = self.kind.is_on_kubernetes(self.identity) and not self.identity.endpoint
        return retry.PLAIN if is_only_hope else retry.BRIEF

    def _learn(self, answer: Answer[object]) -> None:
        """What is known never changes, so a fact only fills a blank.

        The name may turn from a label into the true one.
        """
        if not isinstance(answer, Found | Absent):
            return
        facts = answer.facts
        with self._lock:
            query = self.query
            found = facts.identity or query.identity
            self.query = replace(
                query,
                identity=replace(query.identity.filled_from(found), cluster=found.cluster),
                verified=query.verified or facts.verified,
                hint=facts.hint or query.hint,
                found_at=time.monotonic() if isinstance(answer, Found) else query.found_at,
            )
            self.cancel_refusal = self.cancel_refusal or facts.cancel_refusal

    # The state

    def read(self, batch: Batch | None = None) -> JobStatus | Miss:
        """Return one reading, or why there is none."""
        end = self.stored_end()
        sources = self._sources_to_ask(end)
        # With the end at hand, no source is worth waiting for.
        answers = self.ask(sources, _read_state, retry.ONCE if end else None, batch)
        chosen = self.choose(answers)
        if isinstance(chosen, Found):
            self.answered_by = next(source for source in sources if source.name == chosen.source)
            self._is_first_hand = chosen.quality is Quality.EXACT
            self.was_answered = True
            return self.accept(chosen.reading)
        self.answered_by = None
        if is_absent(chosen, Absence.GONE):
            self._note_history(None, present=())
        if end:
            if is_absent(chosen, Absence.GONE):
                with best_effort():
                    self.open_record().mark_gone()
            return self.accept(end)
        last_seen = self.stored.last_seen() if self.stored else self.last
        if isinstance(chosen, Absent):
            gone = choice.when_absent(self.identity, answers, last_seen, bool(self.stored))
            return self.accept(gone) if gone else chosen
        return chosen

    def read_settled(self, batch: Batch | None = None) -> JobStatus | Miss:
        """Like `read`, but an inferred end stands only if a second reading agrees."""
        reading = self.read(batch)
        while isinstance(reading, JobStatus) and is_inferred_end(reading):
            if _is_same_end(self.settled, reading):
                break
            scope.sleep(_SECOND_OPINION_SECONDS)
            reading = self.read()
        return reading

    def require(self, reading: JobStatus | Miss) -> JobStatus:
        """Return the reading, or raise the error for there being none."""
        if not isinstance(reading, JobStatus):
            raise error_from(reading, f"no answer about {self}")
        return reading

    def watch(self, turn: Turn) -> Iterator[JobStatus | None]:
        """Yield what the source that last answered sees from now on.

        None means that the job is absent, or that another source may know more of its end.
        """
        source = self.answered_by
        if not (isinstance(source, Watcher) and self._is_first_hand):
            return
        query = replace(self.query, budget=self._budget())
        for answer in source.watch(query, turn):
            self._learn(answer)
            if isinstance(answer, Absent):
                yield None
            if isinstance(answer, Found) and answer.quality is Quality.INCOMPLETE:
                yield None
            if not isinstance(answer, Found) or answer.quality is not Quality.EXACT:
                return
            if self.identity != query.identity:
                return  # More is known of the job now than this watch was told.
            yield answer.reading

    def accept(self, status: JobStatus) -> JobStatus:
        """Store a reading, and return it with what was known before, or the stored end."""
        identity = self.identity
        status = replace(
            status,
            job_id=status.job_id or identity.job_id,
            namespace=status.namespace or identity.namespace,
            experiment=status.experiment or identity.experiment,
            task=status.task or identity.task,
        )
        status = self.remember(status)
        with self._lock:
            now = time.monotonic()
            if not _is_same_end(self.last, status):
                self._end_seen_at = now
            if not is_inferred_end(status) or now - self._end_seen_at >= _SECOND_OPINION_SECONDS:
                self.settled = status
            self.last = status
            self.query = replace(self.query, has_ended=is_confirmed_end(status))
        self.is_in_outage = False
        if self.once.forget("outage"):
            notices.say(f"{self} can be asked again")
        return status

    def lose_pods(self) -> None:
        """Note that the job's owner has gone just now. If no end is ever seen, this is its time."""
        self._note_history(None, present=())
        last_seen = self.stored_status()
        if self.stored and last_seen and not last_seen.ended_at:
            with best_effort():
                self.stored.save_status(replace(last_seen, ended_at=time.time()))

    def report_outage(self, error: Exception) -> None:
        self.is_in_outage = True
        self.once.say(f"the state is UNKNOWN for now; {error}", key="outage")

    def _state_readers(self) -> list[StateReader]:
        return [source for source in self.by_authority() if isinstance(source, StateReader)]

    def _sources_to_ask(self, end: JobStatus | None) -> Sequence[StateReader]:
        """After the end, all there is to learn is about its pods, and a missing code."""
        sources = self._state_readers()
        if end is None:
            return sources
        if self.is_gone:
            return []
        if self.kind.is_on_kubernetes(self.identity):
            return sources[:1]
        if choice.lacks_its_code(end):
            return sources[::-1]
        # SkyPilot's server may have told of the end before anyone had found the pods.
        if self.kind.shared_cluster(self.identity) and not end.nodes:
            return [each for each in sources if each.name == KUBERNETES]
        return []

    # The record

    @property
    def is_gone(self) -> bool:
        """Whether its pods were seen to be gone after its end."""
        return bool(self.stored and self.stored.is_gone)

    def stored_end(self) -> JobStatus | None:
        return self.stored.end() if self.stored else None

    def stored_status(self) -> JobStatus | None:
        return (self.stored.end() or self.stored.last_seen()) if self.stored else None

    def stored_log(self) -> Copy | None:
        with best_effort():
            return copies.best(self.stored.logs) if self.stored else None
        return None

    def open_record(self) -> StoredJob:
        """Return the job's folder, with all that is known in its pin. Raises OSError."""
        if not self.stored:
            entry = jobs.find(self.identity)
            self.stored = entry.job if entry else StoredJob.new(self.identity)
        self.stored.save_identity(self.identity)
        return self.stored

    def pin(self) -> None:
        """Store what is known of a job that has just been launched."""
        with best_effort():
            self.stored = self.stored or StoredJob.new(self.identity)
            self.open_record()

    def pin_down(self) -> None:
        """Ask each of the kind's sources, so that the pin holds the server's row and the pods."""
        for source in self._state_readers():
            if source in self.kind.sources:
                self.ask([source], _read_state)
                self.pin()

    def remember(self, reading: JobStatus) -> JobStatus:
        """The part of `accept` that is about the record. It does not count as a new reading."""
        self._find_record(reading)
        status = merging.continued(self.stored_status() or self.last, reading)
        status = replace(status, attempt=self.identity.attempt or status.attempt)
        if status.state.is_terminal and not status.ended_at and self._is_witness(reading):
            status = replace(status, ended_at=time.time())
        is_news = reading.source != jobs.SOURCE
        if self.stored and is_news and status.reason != GONE:
            with best_effort():
                self.open_record().save_status(status)
        status = choice.reconcile(status, self.stored_end())
        if is_news or status.reason == GONE:
            # After the end, a reading that does not show it could not tell what the pods are at.
            saw_pods = reading.source == KUBERNETES and reading.finished == status.finished
            present = {node.uid for node in present_nodes(status).values()}
            self._note_history(status, present if saw_pods else None)
        return status

    def _find_record(self, status: JobStatus) -> None:
        """A job that is only looked at gets a folder at its end."""
        identity = self.identity
        if not self.stored and self.query.verified:
            if entry := jobs.find(identity):
                self.stored = entry.job
            elif identity.app_id or status.finished:
                self.stored = StoredJob.new(identity)

    def _is_witness(self, reading: JobStatus) -> bool:
        """Whether an end that has no time of its own, as when a pod vanishes, is dated now."""
        was_watching = self.query.access.is_recorder or (self.last and not self.last.finished)
        return bool(was_watching and reading.source == KUBERNETES)

    def _note_history(self, status: JobStatus | None, present: Collection[str] | None) -> None:
        if self.stored and self.stored.exists:
            with best_effort():
                history.note(self.stored, status, present, self.query.access.is_recorder)


def _read_state(source: StateReader, query: Query) -> Answer[JobStatus]:
    return source.read_state(query)


def _is_same_end(earlier: JobStatus | None, status: JobStatus) -> bool:
    return bool(earlier and earlier.finished and earlier.state is status.state)
