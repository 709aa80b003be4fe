"""Telling a stall from a slow step."""

from __future__ import annotations

from ..model import Progress

_FACTOR = 10
_SHORTEST_SECONDS = 60.0
_SECONDS_WITH_NO_PACE = 600.0


def is_stalled(progress: Progress | None, silent_seconds: float) -> bool:
    """Whether the silence is far longer than the job takes between two reports."""
    if progress is None or progress.seconds_per_step is None:
        return silent_seconds > _SECONDS_WITH_NO_PACE
    between_reports = progress.seconds_per_step * (progress.log_interval or 1)
    return silent_seconds > max(_SHORTEST_SECONDS, _FACTOR * between_reports)
