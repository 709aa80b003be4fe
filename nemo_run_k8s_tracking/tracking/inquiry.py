"""Asking one job's sources in turn. This is the only place where what they learn is merged."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from ..kinds import registry
from ..kinds.protocols import Source
from ..kinds.query import Batch, Query
from ..model import Identity, JobStatus, State
from ..model.answers import Absent, Answer, Facts, Found, Refused
from ..streams import notices, retry
from . import choice
from .recorded.source import SOURCE as RECORDER

S = TypeVar("S", bound=Source)
T = TypeVar("T")


class Inquiry:
    """Safe to share between threads."""

    def __init__(self, query: Query, cancel_refusal: Refused | None = None) -> None:
        self.kind = registry.get(query.identity.kind)
        self.query = query
        self.cancel_refusal = cancel_refusal
        self.once = notices.Once()
        self._pods_may_lack_lines = not self.kind.has_log_files
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return self.kind.title(self.identity.cluster, self.identity.job_id)

    @property
    def identity(self) -> Identity:
        return self.query.identity

    @property
    def is_on_kubernetes(self) -> bool:
        return self.kind.is_on_kubernetes(self.identity)

    def by_authority(self) -> Sequence[Source]:
        """Return the sources in the order in which they are asked for the state, or to cancel."""
        kubernetes, *others = self.kind.sources
        in_the_cluster = [kubernetes, RECORDER]
        return in_the_cluster + others if self.is_on_kubernetes else others[::-1] + in_the_cluster

    def by_log(self) -> Sequence[Source]:
        """Return the sources in the order in which they are asked for the log."""
        kubernetes, *others = self.kind.sources
        if self._pods_may_lack_lines:
            return [RECORDER, kubernetes, *others]
        return [kubernetes, RECORDER, *others]

    def note_state(self, status: JobStatus) -> None:
        """A container's log is rotated away, and a failed job has often lost a pod."""
        with self._lock:
            self.query = replace(self.query, has_ended=status.finished)
            self._pods_may_lack_lines |= status.finished and status.state is not State.SUCCEEDED

    def budget(self) -> retry.Budget:
        """Kubernetes is waited for where it is the only hope."""
        return retry.PLAIN if self.is_on_kubernetes and not self.identity.endpoint else retry.BRIEF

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
                query = replace(self.query, budget=budget or self.budget(), batch=batch)
                answer = question(source, query)
                answers.append(self.take(source, answer))
        return [answer for answer in answers if not choice.is_no_recorder(answer)]

    def take(self, source: Source, answer: Answer[T]) -> Answer[T]:
        """Merge what the source has learned, and return its answer with its name on it."""
        if isinstance(answer, Found | Absent):
            with self._lock:
                self.query = merged(self.query, answer.facts)
                self.cancel_refusal = self.cancel_refusal or answer.facts.cancel_refusal
                if isinstance(answer, Found):
                    self.query = replace(self.query, found_at=time.monotonic())
        return replace(answer, source=source.name)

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


def merged(query: Query, facts: Facts) -> Query:
    """What is known never changes, so a fact only fills a blank.

    The name may turn from a label into the true one.
    """
    identity = query.identity
    if facts.identity:
        identity = replace(identity.filled_from(facts.identity), cluster=facts.identity.cluster)
    return replace(
        query,
        identity=identity,
        verified=query.verified or facts.verified,
        hint=facts.hint or query.hint,
    )
