"""Choosing among the sources' answers. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from ..archive.jobs import SOURCE as RECORD
from ..kinds.protocols import KUBERNETES, RECORDER, SERVER
from ..model import GONE, JobStatus, is_inferred_end
from ..model.answers import (
    Absence,
    Absent,
    Answer,
    Found,
    Obstacle,
    Quality,
    Refused,
    Unreachable,
    is_absent,
    is_unreachable,
)

T = TypeVar("T")

_TITLES = {
    KUBERNETES: "Kubernetes",
    SERVER: "SkyPilot's server",
    RECORDER: "the recorder",
    RECORD: "the record",
}


def choose(answers: Sequence[Answer[T]]) -> Answer[T]:
    """Return the best reading.

    With none, not having been able to ask is never turned into "not found".
    """
    for answer in answers:
        if isinstance(answer, Refused):
            return answer
    readings = [answer for answer in answers if isinstance(answer, Found)]
    best = max(readings, key=lambda found: (found.quality, found.source == RECORDER), default=None)
    recorders = next((answer for answer in answers if answer.source == RECORDER), None)
    if isinstance(recorders, Unreachable) and (best is None or _is_gone(best)):
        # It may well know what became of a job that the others no longer have.
        return Unreachable("\n  ".join(misses(answers)), recorders.obstacle)
    if recorders and is_absent(recorders, Absence.NOT_YET):
        best = best if best and best.quality > Quality.INFERRED else None
    if best:
        return best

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


def is_worth_asking(source: str, earlier: Sequence[Answer[object]]) -> bool:
    """A recorder may have what the pods no longer show, however sure of that they are."""
    decisive = [answer for answer in earlier if is_decisive(answer)]
    if source != RECORDER:
        return not decisive
    return all(map(_is_a_loss, decisive))


def is_no_recorder(answer: Answer[object]) -> bool:
    """Most have none, and are not to hear of it."""
    return answer.source == RECORDER and is_unreachable(answer, Obstacle.NOT_CONFIGURED)


def _is_a_loss(answer: Answer[object]) -> bool:
    if isinstance(answer, Found):
        status = answer.reading
        return isinstance(status, JobStatus) and is_inferred_end(status)
    return isinstance(answer, Absent) and answer.absence is not Absence.NOT_YET


def _is_gone(found: Found[object]) -> bool:
    return isinstance(found.reading, JobStatus) and found.reading.reason == GONE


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
        # That is what the record is for; and a recorder, for those with no right to the pods too.
        and not (isinstance(answer, Absent) and chosen.source == RECORD)
        and not (isinstance(answer, Absent) and RECORDER in (answer.source, chosen.source))
        and not (is_unreachable(answer, Obstacle.LASTING) and chosen.source == RECORDER)
    ]


def fallback_notice(miss: Absent | Unreachable, chosen: Found[object]) -> str:
    return f"asking {title(chosen.source)} instead of {title(miss.source)}: {miss.message}"


def title(source: str) -> str:
    return _TITLES.get(source, source)
