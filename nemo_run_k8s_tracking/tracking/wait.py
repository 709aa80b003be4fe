"""Waiting for a job's end: by a watch where its source has one, and else by polling."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..model import JobStatus
from ..model.answers import Miss, Obstacle, Refused, error_from, is_unreachable
from ..model.errors import TrackingError
from ..streams import scope
from .tracker import Tracker

Show = Callable[[JobStatus], None]

_FIRST_POLL_SECONDS = 0.25
_OUTAGE_POLL_SECONDS = 5.0
_REFUSALS_TOLERATED = 2
# A reading takes up to three requests, so at this spacing all waits make under one a second.
_SECONDS_FOR_EACH_WAIT = 4.0

_waits: set[object] = set()


@dataclass(frozen=True)
class Pace:
    pause: float = _FIRST_POLL_SECONDS
    refusals: int = 0  # in a row


def after_reading(pace: Pace, changed: bool, took: float, longest: float) -> Pace:
    """Look again soon after a change, and ever more rarely without one.

    A slow source is not to be kept busy.
    """
    pause = _FIRST_POLL_SECONDS if changed else pace.pause * 2
    return Pace(min(max(pause, took), longest))


def after_miss(pace: Pace, miss: Miss) -> Pace:
    refusals = 0 if is_unreachable(miss, Obstacle.TRANSIENT) else pace.refusals + 1
    return Pace(min(pace.pause * 2, _OUTAGE_POLL_SECONDS), refusals)


def for_end(
    tracker: Tracker, show: Show = lambda status: None, *, persistent: bool = False
) -> JobStatus:
    """Return the end.

    It outlasts outages; with `persistent`, also refusals and a job that is not found.
    """
    this_wait = object()
    _waits.add(this_wait)
    try:
        return _poll(tracker, show, persistent)
    finally:
        _waits.discard(this_wait)


def _poll(tracker: Tracker, show: Show, persistent: bool) -> JobStatus:
    pace = Pace()
    while True:
        before = tracker.last
        asked_at = time.monotonic()
        reading = tracker.read_settled()
        if isinstance(reading, JobStatus):
            show(reading)
            if reading.finished:
                return reading
            changed = before is None or before.state is not reading.state
            longest = (
                tracker.answered_by.poll_seconds if tracker.answered_by else _OUTAGE_POLL_SECONDS
            )
            pace = after_reading(pace, changed, time.monotonic() - asked_at, longest)
            if _watch(tracker, show):
                continue
        else:
            pace = after_miss(pace, reading)
            error = error_from(reading, f"no answer about {tracker}")
            is_hopeless = before is None or pace.refusals > _REFUSALS_TOLERATED
            if isinstance(reading, Refused) or (is_hopeless and not persistent):
                raise error
            tracker.report_outage(error)
        scope.sleep(max(pace.pause, _fair_interval()))


def _watch(tracker: Tracker, show: Show) -> bool:
    """Show readings until the watch ends. Returns whether it is time for a full reading."""
    began = time.monotonic()
    identity = tracker.inquiry.identity
    with contextlib.suppress(TrackingError):
        for status in tracker.watch(_fair_interval):
            if status.finished:
                return True
            show(tracker.accept(status))
    return tracker.inquiry.identity != identity or time.monotonic() - began > _OUTAGE_POLL_SECONDS


def _fair_interval() -> float:
    return _SECONDS_FOR_EACH_WAIT * (len(_waits) - 1)
