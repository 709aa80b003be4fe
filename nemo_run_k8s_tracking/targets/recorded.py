"""Targets that only a recorder knows: someone else's experiment, and `recorded/ID`."""

from __future__ import annotations

from collections.abc import Sequence

from ..archive import wire
from ..archive.wire import Recorded
from ..kinds.query import Access, Query
from ..model.errors import AmbiguousTargetError, CannotAskError, NotConfiguredError, UsageError
from ..streams import notices, retry
from ..tracking.recorded import locating, picking, source
from ..tracking.tracker import Tracker


def of_id(target: str, access: Access) -> Tracker | None:
    if not target.startswith(picking.TARGET_PREFIX):
        return None
    id = target.removeprefix(picking.TARGET_PREFIX)
    if not wire.ID.fullmatch(id):
        raise UsageError(f"{id!r} is not a recording's id; `nemo-k8s ls --all` shows them")
    try:
        return _tracker(locating.locate(access).job(id, retry.PLAIN), access)
    except NotConfiguredError as error:
        raise CannotAskError(f"there is no recorder to ask for {target}: {error}") from None


def experiments(target: str, access: Access) -> list[Recorded]:
    """Return the jobs of the experiments with that id or title, the newest first."""
    try:
        jobs = locating.locate(access).jobs(
            retry.PLAIN, experiment=target, namespace=access.namespace
        )
        return list(jobs)
    except NotConfiguredError:
        return []


def of_experiment(target: str, task: str | int | None, access: Access) -> Tracker | None:
    found = experiments(target, access)
    if not found:
        return None
    latest = _latest_experiment(found, target)
    job = _pick([each for each in found if each.identity.experiment == latest], task)
    if target != latest:
        notices.say(
            f"using task {job.identity.task} of {latest}, "
            "the latest experiment of that title at the recorder"
        )
    return _tracker(job, access)


def check_is_no_title(target: str, tracker: Tracker, access: Access) -> None:
    """The recorder has taken the target for a cluster's name, which it may have had long ago."""
    found = experiments(target, access)
    identity = tracker.inquiry.identity
    if found and found[0].identity.cluster != identity.cluster:
        choices = [
            f"{found[0].identity.experiment}  (the experiment)",
            f"{identity.label}  (the cluster)",
        ]
        raise AmbiguousTargetError(
            f"{target!r} is both an experiment's title and a cluster; ask for one of:", choices
        )


def _latest_experiment(jobs: Sequence[Recorded], target: str) -> str | None:
    """Two people can use one title."""
    latest: dict[object, Recorded] = {}
    for job in jobs:
        latest.setdefault((job.identity.namespace, job.status.user), job)
    if len({job.identity.experiment for job in latest.values()}) > 1:
        choices = [
            f"{job.identity.experiment}  (user {job.status.user or 'unknown'}, {picking.when(job)})"
            for job in latest.values()
        ]
        raise AmbiguousTargetError(
            f"several people have experiments called {target!r}; ask for one of:", choices
        )
    return jobs[0].identity.experiment


def _pick(jobs: Sequence[Recorded], wanted: str | int | None) -> Recorded:
    """A task's index is its place in the script, which the cluster does not show."""
    experiment = jobs[0].identity.experiment
    tasks = list(dict.fromkeys(f"--task {job.identity.task}" for job in reversed(jobs)))
    if wanted is None and len(tasks) > 1:
        raise AmbiguousTargetError(f"{experiment} has several tasks; pick one:", tasks)
    fitting = [job for job in jobs if wanted in (None, job.identity.task)]
    if not fitting:
        message = f"the recorder has no task named {str(wanted)!r} of {experiment}; it has:"
        raise UsageError("\n  ".join((message, *tasks)))
    if len(fitting) > 1:
        raise AmbiguousTargetError(
            f"{experiment} was launched more than once; ask for one of:",
            map(picking.choice, fitting),
        )
    return fitting[0]


def _tracker(job: Recorded, access: Access) -> Tracker:
    identity = source.identity_of(job, Query(job.identity, access))
    return Tracker(Query(identity, access, verified=True))
