"""Trying sources one after another, and accounting for those that did not answer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from ..model.errors import (
    CannotAskError,
    GoneError,
    NoSuchJobError,
    NotConfiguredError,
    NotFoundError,
    TrackingError,
    TransientError,
)
from ..sources.base import KUBERNETES, SERVER, Source, Subject

T = TypeVar("T")

_TITLES = {KUBERNETES: "Kubernetes", SERVER: "SkyPilot's server"}


class NoAnswer(Exception):
    """What each source said instead."""

    def __init__(self, misses: dict[str, TrackingError]) -> None:
        self.misses = misses

    def first(self, kind: type[T]) -> T | None:
        return next((error for error in self.misses.values() if isinstance(error, kind)), None)

    def lines(self) -> tuple[str, ...]:
        return tuple(f"{_TITLES[source]}: {error}" for source, error in self.misses.items())

    def error(self, what: str) -> TrackingError:
        """Not having been able to ask is never turned into "not found"."""
        message = "\n  ".join((f"{what}:", *self.lines()))
        # A source that is not set up here hides nothing.
        heard = [error for error in self.misses.values() if not isinstance(error, NotConfiguredError)]
        if self.first(GoneError) or (heard and all(isinstance(error, NotFoundError) for error in heard)):
            return NoSuchJobError(message) if self.first(NoSuchJobError) else NotFoundError(message)
        if not heard:
            return NotConfiguredError(message)
        return TransientError(message) if self.first(TransientError) else CannotAskError(message)


def ask(subject: Subject, sources: Sequence[Source], question: Callable[[Source], T]) -> tuple[Source, T]:
    """Return the first answer, and who gave it. Raises NoAnswer."""
    misses: dict[str, TrackingError] = {}
    for source in sources:
        try:
            answer = question(source)
        except (CannotAskError, NotFoundError) as error:
            misses[source.name] = error
            if isinstance(error, GoneError) and source.name == KUBERNETES and subject.pin.uid:
                break  # The job table went with the pods, so the server knows no more.
        else:
            if SERVER in misses and not isinstance(misses[SERVER], NotConfiguredError):
                subject.once.say(f"asking Kubernetes instead of SkyPilot's server: {misses[SERVER]}", key="fallback")
            return source, answer
    raise NoAnswer(misses)
