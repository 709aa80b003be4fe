"""Which jobs a list shows. No I/O."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from ..model import JobStatus, State, times
from ..model.errors import UsageError
from .stored_listing import submitted_at

OneOrMore = str | Iterable[str] | None


@dataclass(frozen=True)
class JobFilter:
    """A job has to pass each part that is set."""

    users: frozenset[str] = frozenset()
    states: frozenset[State] = frozenset()
    since_seconds: float | None = None

    @classmethod
    def parse(cls, user: OneOrMore, state: OneOrMore, since: times.Duration | None) -> JobFilter:
        """Raises UsageError."""
        users = [name.casefold() for name in _each(user)]
        if "" in users:
            raise UsageError("--user takes a name, as `nemo-k8s ls` shows it")
        states = [_state(word) for words in _each(state) for word in words.split(",")]
        seconds = None if since is None else times.parse_duration(since, "--since")
        return cls(frozenset(users), frozenset(states), seconds)

    def passes(self, job: JobStatus, now: float) -> bool:
        if self.users and (job.user or "").casefold() not in self.users:
            return False
        if self.states and job.state not in self.states:
            return False
        # A managed job has no time until its controller takes it up.
        moment = submitted_at(job) or job.ended_at or now
        return self.since_seconds is None or now - moment <= self.since_seconds


def _each(value: OneOrMore) -> list[str]:
    return [str(value)] if isinstance(value, str) else [str(each) for each in value or ()]


def _state(word: str) -> State:
    try:
        return State(word.strip().upper())
    except ValueError:
        states = ", ".join(state.lower() for state in State)
        raise UsageError(f"--state takes one of {states}; not {word!r}") from None
