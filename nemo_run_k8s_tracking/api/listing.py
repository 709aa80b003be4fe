"""Listing jobs."""

from __future__ import annotations

import os

from ..kinds.query import Access, ListQuery
from ..model import JobStatus
from ..tracking import activity, listing


def list_jobs(
    *,
    all_namespaces: bool = False,
    include_gone: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> list[JobStatus]:
    """Return every SkyPilot and Kubeflow job, whoever launched it.

    A cluster that cannot be asked still has a row. `include_gone` adds the jobs that only the
    recorder or the record still has, and puts the newest first.
    """
    access = Access(namespace, context, kubeconfig)
    jobs = listing.list_jobs(ListQuery(access, all_namespaces), include_gone)
    return activity.observe_listed(jobs, access)
