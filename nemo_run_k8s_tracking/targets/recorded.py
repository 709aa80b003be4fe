"""Matching a target with what the record knows of it."""

from __future__ import annotations

from dataclasses import replace

from ..archive import store
from ..archive.store import Record
from ..model import Pin, times
from ..model.errors import AmbiguousTargetError, CannotAskError, NotConfiguredError, NotFoundError, UsageError
from ..sources.base import MANAGED, SKYPILOT, Subject, Where, target_of
from ..sources.skypilot.rows import within_launch
from ..streams import notices
from ..tracking.tracker import Tracker
from . import experiments, handles
from .experiments import Experiment


def for_app(handle: str, where: Where, experiment: Experiment | None = None) -> Tracker:
    """Return the tracker of a job that NeMo Run launched. Nothing is asked yet."""
    pin = handles.pin_for(handle)
    experiment = experiment or _owner(pin)
    if experiment:
        pin = experiment.bracket(pin)
        if pin.kind not in (SKYPILOT, MANAGED):
            for task in [each for each in experiment.tasks() if each.name == pin.task]:
                pin = replace(
                    pin, namespace=task.namespace, launched_before=task.launched_before or pin.launched_before
                )
    record, stored = next(
        ((each, kept) for each, kept in store.named(pin.kind, pin.cluster) if _is_its_record(each, kept, pin)),
        (None, pin),
    )
    subject = Subject(replace(pin, **{key: value for key, value in vars(stored).items() if value is not None}), where)
    if subject.pin.launched_before is None and pin.cluster != pin.experiment:
        exact = target_of(pin.kind, pin.cluster, pin.job_id) + f" --job {pin.job_id}" * (pin.kind == SKYPILOT)
        unsure = f"no experiment in {experiments.home()} says when {pin.app_id} was launched"
        subject.once.say(f"{unsure}, so a later job with its names would be taken for it")
        subject.doubt = UsageError(f"{unsure}; to cancel whichever job has its names now: nemo-k8s cancel {exact}")
    return Tracker(subject, record)


def _owner(pin: Pin) -> Experiment | None:
    found = experiments.by_id(pin.experiment or "")
    if len(found) > 1:
        found = [each for each in found if pin.app_id in [handles.split(task.handle)[1] for task in each.tasks()]]
    return found[0] if len(found) == 1 else None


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


def from_record(subject: Subject, error: NotFoundError | CannotAskError) -> Tracker:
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
    if not record.end():
        place = f"namespace {stored.namespace!r} of context {stored.context!r}" if stored.server else stored.endpoint
        tracker.subject.doubt = UsageError(f"{tracker} is in {place}; to cancel it, ask for {record.folder}")
    when = times.rfc3339(stored.submitted_at or stored.launched_before or 0)
    notices.say(f"found no {pin.cluster} now; using the record of {tracker}, submitted {when}")
    return tracker
