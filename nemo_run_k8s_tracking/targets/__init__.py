"""From what a user types to the one job that it means."""

from __future__ import annotations

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path

from .. import notices, times
from ..errors import AmbiguousTargetError, CannotAskError, NotConfiguredError, NotFoundError, UsageError
from ..kube.api import valid_name
from ..model import Pin
from ..record import store
from ..record.store import Record
from ..sources import KINDS
from ..sources.base import MANAGED, SKYPILOT, Subject, Where
from ..sources.skypilot import resolver
from ..sources.skypilot.rows import within_launch
from ..tracking.tracker import Tracker
from . import experiments, handles
from .experiments import Experiment, Task

_CLUSTER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")
_FORMS = "a cluster's name, an experiment's id or title, an app id, managed/ID, pytorchjob/NAME or trainjob/NAME"


def find(target: str, job_id: int | None, task: str | int | None, where: Where, *, for_cancel: bool = False) -> Tracker:
    """Return the job's tracker, with a first reading taken."""
    tracker = _resolve(target.strip(), job_id, task, where, for_cancel)
    try:
        tracker.read()
    except (NotFoundError, CannotAskError) as error:
        if tracker.record or tracker.subject.pin.app_id or tracker.subject.name_is_live:
            raise
        tracker = _from_record(tracker.subject, error)
        tracker.read()
    return tracker


def for_app(handle: str, where: Where, experiment: Experiment | None = None, namespace: str | None = None) -> Tracker:
    """Return the tracker of a job that NeMo Run launched. Nothing is asked yet."""
    pin = handles.pin_for(handle)
    experiment = experiment or experiments.by_id(pin.experiment or "")
    if experiment:
        pin = experiment.bracket(pin)
        if pin.kind not in (SKYPILOT, MANAGED):
            tasks = [each for each in experiment.tasks() if each.name == pin.task]
            pin = replace(pin, namespace=namespace or (tasks[0].namespace if tasks else None))
    record, stored = next(
        ((each, kept) for each, kept in store.named(pin.kind, pin.cluster) if _is_its_record(each, kept, pin)),
        (None, pin),
    )
    subject = Subject(replace(pin, **{key: value for key, value in vars(stored).items() if value is not None}), where)
    if subject.pin.launched_before is None and pin.cluster != pin.experiment:
        exact = (
            f"{pin.cluster} --job {pin.job_id}"
            if pin.kind == SKYPILOT
            else pin.cluster
            if pin.kind == MANAGED
            else f"{pin.kind}/{pin.cluster}"
        )
        unsure = f"no experiment in {experiments.home()} says when {pin.app_id} was launched"
        subject.once.say(f"{unsure}, so a later job with its names would be taken for it")
        subject.doubt = UsageError(f"{unsure}; to cancel whichever job has its names now: nemo-k8s cancel {exact}")
    return Tracker(subject, record)


def _is_its_record(record: Record, stored: Pin, pin: Pin) -> bool:
    if stored.app_id == pin.app_id and (stored.launched_before or not pin.launched_before):
        # An id may be used again once its folder is deleted; the earlier pin is then older than the folder.
        return (
            pin.experiment in (None, stored.experiment)
            and (stored.launched_before or 0) >= (pin.launched_after or 0) - 60
        )
    # It was stored under its cluster's name, or with no times to go by.
    seen = record.end() or record.last_seen()
    same_names = (
        stored.app_id in (None, pin.app_id)
        and stored.job_id == pin.job_id
        and seen
        and seen.name in (pin.task, pin.cluster)
    )
    return bool(same_names and pin.launched_before and within_launch(stored.submitted_at or 0, pin, slack=0))


def _resolve(target: str, job_id: int | None, task: str | int | None, where: Where, for_cancel: bool) -> Tracker:
    if where.namespace is not None:
        valid_name(where.namespace, "namespace")
    if job_id is not None and not 0 < job_id < 2**63:
        raise UsageError(f"--job takes SkyPilot's job id, which is 1 or more, not {job_id}")
    if job_id is None:
        experiment = experiments.by_id(target) or experiments.by_title(target)
        if experiment and (tracker := _of_experiment(experiment, target, task, where)):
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
    tracker = for_app(task.handle, where, experiment, task.namespace)
    if target != experiment.id:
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


def _from_record(subject: Subject, error: NotFoundError | CannotAskError) -> Tracker:
    """Nothing live has that name, so it may be a job whose pods are gone."""
    pin, where = subject.pin, subject.where
    found = [
        (record, stored)
        for record, stored in store.named(pin.kind, pin.cluster)
        or [each for each in store.everything() if each[1].label == pin.cluster]
        if pin.job_id in (None, stored.job_id)
        and where.namespace in (None, stored.namespace)
        and where.context in (None, stored.context)
    ]
    if not found:
        raise error
    record, stored = found[0]
    if isinstance(error, CannotAskError) and not isinstance(error, NotConfiguredError):
        # A newer job may have the name by now, so the record is not passed off as the answer.
        raise type(error)(
            f"{error}\n  The record: has a job of that name; to read it, ask for {record.folder}"
        ) from None
    places = {(each.server, each.namespace, each.label): kept for kept, each in reversed(found) if each.server}
    if len(places) > 1:
        choices = [
            f"{kept.folder}  (namespace {namespace}, {server})" for (server, namespace, _), kept in places.items()
        ]
        raise AmbiguousTargetError(
            f"the record has jobs named {pin.cluster!r} in several places; ask for one of:", choices
        )
    tracker = Tracker(Subject(stored, where), record)
    when = times.rfc3339(stored.submitted_at or stored.launched_before or 0)
    notices.say(f"found no {pin.cluster} now; using the record of {tracker}, submitted {when}")
    return tracker
