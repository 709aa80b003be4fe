"""Jobs that NeMo Run launched: from a handle, or from an experiment and a task, to one job."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace

from ..archive import jobs as stored_jobs
from ..kinds import registry
from ..kinds.query import Access, Query
from ..model import Identity
from ..model.answers import Refused
from ..model.errors import AmbiguousTargetError, CannotAskError, NotFoundError, UsageError
from ..streams import notices, retry
from ..tracking.tracker import Tracker
from . import app_ids, experiments
from .experiments import Experiment, Task


def of_handle(handle: str, access: Access, experiment: Experiment | None = None) -> Tracker:
    """Return the tracker of the job that the handle likeliest means. Nothing is asked yet."""
    identities = readings(handle, experiment)
    if not identities:
        raise app_ids.not_an_app_id(handle)
    return of_reading(identities[0], access, experiment)


def readings(handle: str, experiment: Experiment | None = None) -> list[Identity]:
    """Return the jobs that the handle could mean.

    An experiment's folder or a pin narrows them down.
    """
    identities = app_ids.readings(handle)
    if len(identities) < 2:
        return identities
    if experiment:
        vouched_for = [each for each in identities if each.experiment == experiment.id]
    else:
        vouched_for = [each for each in identities if is_vouched_for(each)]
    return vouched_for or identities


def is_vouched_for(identity: Identity) -> bool:
    return bool(_owner(identity) or stored_jobs.find(identity))


def is_in_use(identity: Identity, access: Access) -> bool:
    with contextlib.suppress(CannotAskError):
        return registry.get(identity.kind).is_in_use(Query(identity, access, retry.ONCE))
    return False


def of_reading(identity: Identity, access: Access, experiment: Experiment | None = None) -> Tracker:
    """Return the tracker, with all that the experiment's folder and the record know of the job."""
    if experiment := experiment or _owner(identity):
        identity = _with_task(experiment.with_launch_times(identity), experiment)
    entry = stored_jobs.find(identity)
    if entry:
        identity = entry.identity.filled_from(identity)
    stored = entry.job if entry else None
    has_a_name_of_its_own = identity.cluster == identity.experiment
    if identity.launched_before is not None or has_a_name_of_its_own:
        return Tracker(Query(identity, access), stored)

    exact = registry.get(identity.kind).exact_target(identity)
    unsure = f"no experiment in {experiments.home()} says when {identity.app_id} was launched"
    notices.say(f"{unsure}, so a later job with its names would be taken for it")
    refusal = Refused(
        f"{unsure}; to cancel whichever job has its names now: nemo-k8s cancel {exact}"
    )
    return Tracker(Query(identity, access), stored, refusal)


def of_experiment(
    found: list[Experiment], target: str, wanted: str | int | None, access: Access
) -> Tracker | None:
    """Return the tracker of the experiment's task.

    None means that the target may be a cluster's name instead.
    """
    if len(found) > 1:
        folders = [str(each.folder) for each in found]
        raise AmbiguousTargetError(
            f"{len(found)} experiments have the id {found[0].id!r}; ask for one of:", folders
        )
    experiment = found[0]
    tasks = [task for task in experiment.tasks() if task.kind]
    if not tasks and wanted is None:
        return None  # It ran elsewhere.
    task = _pick(experiment, tasks, wanted)
    if not task.handle:
        cluster = task.executor.get("cluster_name") or experiment.id
        if why := experiment.why_not_launched(task.name):
            raise NotFoundError(f"task {task.name} of {experiment.id} was never submitted: {why}")
        if cluster == target and (cluster != experiment.id or len(tasks) == 1):
            return None
        message = f"task {task.name} of {experiment.id} is not submitted yet"
        if task.kind and "Skypilot" in (task.kind.executor or ""):
            message += f"; while SkyPilot provisions it, ask for its cluster, {cluster}"
        raise NotFoundError(message)
    tracker = of_handle(task.handle, access, experiment)
    is_by_title = target != experiment.id and not os.path.isabs(target)
    if (
        is_by_title
        and tracker.inquiry.identity.cluster != target
        and _is_also_a_name(target, access)
    ):
        choices = [f"{experiment.id}  (the experiment)", f"{target} --job N  (the cluster)"]
        raise AmbiguousTargetError(
            f"{target!r} is both an experiment's title and a cluster; ask for one of:", choices
        )
    if is_by_title:
        notices.say(
            f"using task {task.name} of {experiment.id}, the latest experiment of that title"
        )
    return tracker


def _pick(experiment: Experiment, tasks: list[Task], wanted: str | int | None) -> Task:
    choices = [
        f"--task {task.name}" + ("" if task.handle else "  (not submitted)") for task in tasks
    ]
    if wanted is not None:
        by_name = [task for task in tasks if task.name == wanted]
        by_index = [task for task in tasks if str(task.index) == str(wanted)]
        if not (by_name or by_index):
            raise UsageError(
                "\n  ".join(
                    (f"{experiment.id} has no task {wanted!r} on Kubernetes; it has:", *choices)
                )
            )
        return (by_name or by_index)[0]
    launched = [task for task in tasks if task.handle]
    if len(launched) > 1:
        raise AmbiguousTargetError(f"{experiment.id} has several tasks; pick one:", choices)
    if launched and len(tasks) > 1:
        notices.say(f"using task {launched[0].name}, the only one submitted so far")
    return (launched or tasks)[0]


def _owner(identity: Identity) -> Experiment | None:
    found = experiments.by_id(identity.experiment or "")
    if len(found) > 1:
        found = [
            each
            for each in found
            if identity.app_id in [app_ids.split(task.handle)[1] for task in each.tasks()]
        ]
    return found[0] if len(found) == 1 else None


def _with_task(identity: Identity, experiment: Experiment) -> Identity:
    """Add what the task's executor says of where the job was sent."""
    with contextlib.suppress(CannotAskError):
        for task in experiment.tasks():
            if task.name == identity.task and task.kind:
                identity = task.kind.with_executor(identity, task.executor)
                return replace(
                    identity, launched_before=task.launched_before or identity.launched_before
                )
    return identity


def _is_also_a_name(title: str, access: Access) -> bool:
    identities = [kind.parse_target(title) for kind in registry.KINDS]
    return any(is_in_use(identity, access) for identity in identities if identity)
