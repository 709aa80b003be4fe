"""Listing jobs."""

from __future__ import annotations

import os
from collections.abc import Iterable

from ..kinds.query import Access, ListQuery
from ..model import JobStatus, times
from ..streams import notices
from ..tracking import listing
from ..tracking.job_filter import JobFilter


def list_jobs(
    *,
    all_namespaces: bool = False,
    include_gone: bool = False,
    user: str | Iterable[str] | None = None,
    state: str | Iterable[str] | None = None,
    since: times.Duration | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> list[JobStatus]:
    """Return every SkyPilot and Kubeflow job, whoever launched it.

    A cluster that cannot be asked still has a row. `include_gone` adds the jobs that only the
    recorder or the record still has, and puts the newest first.

    `user` and `state` each take one or several, in any case. `since` is the greatest age, such as
    `"2h"`. Raises UsageError or CannotAskError.
    """
    wanted = JobFilter.parse(user, state, since)
    query = ListQuery(Access(namespace, context, kubeconfig), all_namespaces)
    found = listing.take(query, include_gone, wanted)
    for remark in found.remarks:
        notices.say(remark)
    return list(found.jobs)
