"""From what a user types to the one job that it means."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from ..archive.store import Record
from ..kube.api import valid_name
from ..model import Pin
from ..model.errors import AmbiguousTargetError, CannotAskError, NoSuchJobError, NotFoundError, UsageError
from ..sources import KINDS
from ..sources.base import MANAGED, SKYPILOT, Subject, Where
from ..sources.skypilot import resolver
from ..streams import notices
from ..tracking.tracker import Tracker
from . import experiments, handles
from .experiments import Experiment, Task
from .recorded import for_app, from_record

_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_FORMS = "a cluster's name, an experiment's id or title, an app id, managed/ID, pytorchjob/NAME or trainjob/NAME"


def find(target: str, job_id: int | None, task: str | int | None, where: Where, *, for_cancel: bool = False) -> Tracker:
    """Return the job's tracker, with a first reading taken."""
    target = target.strip()
    tracker = _resolve(target, job_id, task, where, for_cancel)
    try:
        tracker.read()
    except (NotFoundError, CannotAskError) as error:
        if tracker.record or tracker.subject.pin.app_id or isinstance(error, NoSuchJobError):
            raise
        elsewhere = experiments.by_pins(target) if job_id is None else []
        owned = _of_experiment(_only(elsewhere), target, None, where) if elsewhere else None
        tracker = owned or from_record(tracker.subject, error)
        tracker.read()
    return tracker


def _resolve(target: str, job_id: int | None, task: str | int | None, where: Where, for_cancel: bool) -> Tracker:
    if where.namespace is not None:
        valid_name(where.namespace, "namespace")
    if job_id is not None and not 0 < job_id < 2**63:
        raise UsageError(f"--job takes SkyPilot's job id, which is 1 or more, not {job_id}")
    if job_id is None:
        found = experiments.by_id(target) or experiments.by_title(target)
        if not found and (task is not None or not _CLUSTER_NAME.fullmatch(target)):
            found = experiments.by_pins(target)
        if found and (tracker := _of_experiment(_only(found), target, task, where)):
            return tracker
    if task is not None:
        raise UsageError(f"--task picks a task of an experiment, and {target!r} is not one in {experiments.home()}")
    if _CLUSTER_NAME.fullmatch(target) and handles.SEPARATOR not in target:
        return Tracker(Subject(Pin(kind=SKYPILOT, cluster=target, job_id=job_id), where, for_cancel=for_cancel))
    if job_id is not None:
        raise UsageError(f"--job goes with a cluster's name, and {target!r} is not one")
    return _of_path_or_app(target, where)


def _of_path_or_app(target: str, where: Where) -> Tracker:
    kind, _, name = target.partition("/")
    kind = kind.lower().partition(".")[0].removesuffix("s")  # as kubectl prints it: trainjob.trainer.kubeflow.org/NAME
    if kind == MANAGED and re.fullmatch(r"[0-9]{1,18}", name):
        return Tracker(Subject(Pin(kind=MANAGED, cluster=f"{MANAGED}/{int(name)}", job_id=int(name)), where))
    if kind in KINDS and kind not in (SKYPILOT, MANAGED) and "://" not in target and name:
        return Tracker(Subject(Pin(kind=kind, cluster=valid_name(name, "name")), where))
    if os.path.isabs(target) and (pin := Record(Path(target)).pin()):
        return Tracker(Subject(pin, where), Record(Path(target)))
    if handles.SEPARATOR in target or "://" in target:
        return for_app(target, where)
    raise UsageError(f"{target!r} is not {_FORMS}")


def _only(found: list[Experiment]) -> Experiment:
    if len(found) > 1:
        folders = [str(each.folder) for each in found]
        raise AmbiguousTargetError(f"{len(found)} experiments have the id {found[0].id!r}; ask for one of:", folders)
    return found[0]


def _of_experiment(experiment: Experiment, target: str, wanted: str | int | None, where: Where) -> Tracker | None:
    tasks = [task for task in experiment.tasks() if task.tracked]
    if not tasks and wanted is None:
        return None  # It ran elsewhere, so the name may be a cluster's.
    task = _pick(experiment, tasks, wanted)
    if not task.handle:
        if task.cluster_name == target or (target == experiment.id and not task.cluster_name and len(tasks) == 1):
            return None
        cluster = task.cluster_name or experiment.id
        raise NotFoundError(
            f"task {task.name} of {experiment.id} is not submitted yet; "
            f"while SkyPilot provisions it, ask for its cluster, {cluster}"
        )
    tracker = for_app(task.handle, where, experiment)
    if target != experiment.id and not os.path.isabs(target):
        if tracker.subject.pin.cluster != target and _is_also_a_cluster(target, where):
            choices = [f"{experiment.id}  (the experiment)", f"{target} --job N  (the cluster)"]
            raise AmbiguousTargetError(
                f"{target!r} is both an experiment's title and a cluster; ask for one of:", choices
            )
        notices.say(f"using task {task.name} of {experiment.id}, the latest experiment of that title")
    return tracker


def _pick(experiment: Experiment, tasks: list[Task], wanted: str | int | None) -> Task:
    choices = [f"--task {task.name}" + ("" if task.handle else "  (not submitted)") for task in tasks]
    if wanted is not None:
        matches = [task for task in tasks if task.name == wanted] or [
            task for task in tasks if str(task.index) == str(wanted)
        ]
        if not matches:
            raise UsageError("\n  ".join((f"{experiment.id} has no task {wanted!r} on Kubernetes; it has:", *choices)))
        return matches[0]
    launched = [task for task in tasks if task.handle]
    if len(launched) > 1:
        raise AmbiguousTargetError(f"{experiment.id} has several tasks; pick one:", choices)
    if launched and len(tasks) > 1:
        notices.say(f"using task {launched[0].name}, the only one submitted so far")
    return (launched or tasks)[0]


def _is_also_a_cluster(name: str, where: Where) -> bool:
    subject = Subject(Pin(kind=SKYPILOT, cluster=name), where)
    with contextlib.suppress(CannotAskError):
        return resolver.exists(subject.api, subject.namespace, name)
    return False
