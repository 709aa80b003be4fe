"""Choosing among the sources' answers. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ..archive.jobs import SOURCE as RECORD
from ..kinds.protocols import KUBERNETES, SERVER
from ..model.answers import (
    Absence,
    Absent,
    Answer,
    Found,
    Obstacle,
    Quality,
    Refused,
    Unreachable,
    is_unreachable,
)

T = TypeVar("T")

_TITLES = {KUBERNETES: "Kubernetes", SERVER: "SkyPilot's server", RECORD: "the record"}


def choose(answers: Sequence[Answer[T]]) -> Answer[T]:
    """Return the best reading.

    With none, not having been able to ask is never turned into "not found".
    """
    for answer in answers:
        if isinstance(answer, Refused):
            return answer
    if readings := [answer for answer in answers if isinstance(answer, Found)]:
        return max(readings, key=lambda found: found.quality)

    absence = max(
        (answer.absence for answer in answers if isinstance(answer, Absent)), default=None
    )
    obstacle = max(
        (answer.obstacle for answer in answers if isinstance(answer, Unreachable)), default=None
    )
    message = "\n  ".join(misses(answers))
    if absence is Absence.NOT_YET:
        return next(
            answer for answer in answers if isinstance(answer, Absent) and answer.absence is absence
        )
    if absence is Absence.GONE or (absence and obstacle in (None, Obstacle.NOT_CONFIGURED)):
        return Absent(message, absence)
    return Unreachable(message, obstacle or Obstacle.NOT_CONFIGURED)


def is_decisive(answer: Answer[object]) -> bool:
    """Whether there is no point in asking another source."""
    if isinstance(answer, Found):
        return answer.quality is Quality.EXACT
    return isinstance(answer, Refused) or (isinstance(answer, Absent) and answer.final)


def misses(answers: Sequence[Answer[object]]) -> tuple[str, ...]:
    """Return a line for each source that had no reading."""
    return tuple(
        f"{title(each.source)}: {each.message}" for each in answers if not isinstance(each, Found)
    )


def passed_over(
    answers: Sequence[Answer[object]], chosen: Found[object]
) -> list[Absent | Unreachable]:
    """Return the answers of the sources that the chosen one stands in for.

    Every such fallback is to be said.
    """
    return [
        answer
        for answer in answers
        if isinstance(answer, Absent | Unreachable)
        and not is_unreachable(answer, Obstacle.NOT_CONFIGURED)
        # That is what the record is for.
        and not (isinstance(answer, Absent) and chosen.source == RECORD)
    ]


def fallback_notice(miss: Absent | Unreachable, chosen: Found[object]) -> str:
    return f"asking {title(chosen.source)} instead of {title(miss.source)}: {miss.message}"


def title(source: str) -> str:
    return _TITLES.get(source, source)
