"""Listing again and again, and what has changed in between.

A job's state is in its head pod, where no Kubernetes watch sees it, so this polls.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..model import JobStatus
from ..model.errors import TrackingError
from ..streams import scope
from .listing import Listing
from .stored_listing import key

PAUSE_SECONDS = 5.0
# A list that is costly for the API server is asked for less often.
_PAUSE_FOR_EACH_SECOND = 5
_LONGEST_PAUSE_SECONDS = 120.0


@dataclass(frozen=True)
class Round:
    """With a `problem`, the listing is the last that could be taken."""

    listing: Listing
    problem: str | None = None


def rounds(take: Callable[[], Listing]) -> Iterator[Round]:
    """Yield for ever. Only the first listing's error is raised: it may be the user's to mend."""
    began = time.monotonic()
    latest = Round(take())
    while True:
        cost = 0 if latest.problem else time.monotonic() - began
        yield latest
        scope.sleep(max(PAUSE_SECONDS, min(cost * _PAUSE_FOR_EACH_SECOND, _LONGEST_PAUSE_SECONDS)))
        began = time.monotonic()
        try:
            latest = Round(take())
        except TrackingError as error:
            latest = Round(latest.listing, str(error))


def changed(before: Listing, after: Listing) -> list[JobStatus]:
    """Return the jobs that are new or in another state, also those that thereby left the filter."""
    shown = {key(job): _condition(job) for job in before.jobs}
    leaving = [job for job in after.filtered_out if key(job) in shown]
    return [job for job in (*after.jobs, *leaving) if shown.get(key(job)) != _condition(job)]


def vanished(before: Listing, after: Listing) -> list[JobStatus]:
    """Return the unfinished jobs of whose cluster or resource nothing is listed any more."""
    hosts = {_host(job) for job in (*after.jobs, *after.filtered_out)}
    return [job for job in before.jobs if not job.finished and _host(job) not in hosts]


def _condition(job: JobStatus) -> tuple[object, ...]:
    return job.state, job.confirmed, job.reason


def _host(job: JobStatus) -> tuple[object, ...]:
    return job.kind, job.namespace, job.cluster
