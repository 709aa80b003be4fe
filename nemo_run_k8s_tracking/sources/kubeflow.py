"""Kubeflow's PyTorchJobs (Training Operator 1) and TrainJobs (Trainer 2)."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from .. import notices, times
from ..errors import ForbiddenError, NotFoundError, RejectedError, UsageError
from ..kube import pods, retry
from ..kube.api import Api, path
from ..kube.logs.options import LogOptions
from ..kube.logs.selection import Labelled
from ..kube.logs.session import Session
from ..kube.pods import Finding
from ..model import Emit, JobStatus, Json, State
from .base import KUBERNETES, LogRequest, Subject
from .skypilot.rows import within_launch

_LAUNCH_SLACK = 5.0


@dataclass(frozen=True)
class Kind:
    name: str
    group: str
    label: str  # on the pods; its value is the resource's name
    container: str
    succeeded: str  # the condition's type

    def path(self, namespace: str | None, name: str | None = None) -> str:
        return path(f"{self.name}s", namespace, name, self.group)


KINDS = {
    "pytorchjob": Kind("pytorchjob", "kubeflow.org/v1", "training.kubeflow.org/job-name", "pytorch", "Succeeded"),
    "trainjob": Kind("trainjob", "trainer.kubeflow.org/v1alpha1", "jobset.sigs.k8s.io/jobset-name", "node", "Complete"),
}


def _container(kind: Kind, pod: Json) -> str:
    names = [each["name"] for each in pod["spec"]["containers"]]
    return str(kind.container if kind.container in names else names[0])


def owns(resource: Json, pod: Json) -> bool:
    """Labels hold only the name, which the pods of an earlier job, or of a job of another kind, may share."""
    direct = [
        each for each in pod["metadata"].get("ownerReferences", []) if each["apiVersion"].startswith("kubeflow.org/")
    ]
    return (
        any(each["uid"] == pods.uid(resource) for each in direct)
        if direct
        else pods.created(pod) >= pods.created(resource)
    )


def status_of(kind: Kind, resource: Json, members: Sequence[Json]) -> JobStatus:
    """Return the job's state, from its conditions and then its pods. No I/O."""
    end = pods.condition(resource, "Failed") or pods.condition(resource, kind.succeeded)
    finding, confirmed = _finding(kind, resource, members)
    summaries = tuple(map(pods.summary, members))
    return JobStatus(
        **vars(finding),
        confirmed=confirmed,
        source=KUBERNETES,
        kind=kind.name,
        cluster=pods.name(resource),
        name=pods.name(resource),
        namespace=resource["metadata"]["namespace"],
        pods=summaries,
        idle_gpus=sum(pod.gpus for pod in summaries if pod.phase == "Running" and not pod.terminating) if end else 0,
        restarts=max((each.restarts for pod in summaries for each in pod.containers), default=0),
        submitted_at=pods.created(resource),
        started_at=times.unix((resource.get("status") or {}).get("startTime")),
        ended_at=times.unix(end.get("lastTransitionTime")) if end else None,
    )


def _finding(kind: Kind, resource: Json, members: Sequence[Json]) -> tuple[Finding, bool]:
    deaths = [
        each for pod in members if (each := pods.death(pod, _container(kind, pod))) and each.state is State.FAILED
    ]
    cause = min(
        deaths,
        key=lambda each: (
            each.reason == pods.DELETED,
            each.reason == "ContainerFailed" and each.exit_code in (137, 143),
        ),
        default=None,
    )
    if failed := pods.condition(resource, "Failed"):
        message = failed.get("message") or "The job failed."
        if cause and cause.reason != pods.DELETED:
            return replace(cause, message=f"{message.rstrip('.')}. {cause.message}"), True
        return Finding(State.FAILED, failed.get("reason") or "Failed", message), True
    if pods.condition(resource, kind.succeeded):
        return Finding(State.SUCCEEDED, None, "The job succeeded.", 0), True
    if pods.terminating(resource):
        return Finding(State.CANCELLED, "Cancelled", "The job was deleted before it ended."), True
    spec = resource.get("spec") or {}
    if pods.condition(resource, "Suspended") or spec.get("suspend") or spec.get("runPolicy", {}).get("suspend"):
        if queue := pods.labels_of(resource).get("kueue.x-k8s.io/queue-name"):
            return Finding(
                State.PENDING, "HeldByKueue", f"The job is suspended until Kueue's queue {queue} admits it."
            ), True
        return Finding(State.PENDING, "Suspended", "The job is suspended."), True
    if restarting := pods.condition(resource, "Restarting"):
        return Finding(State.STARTING, "Restarting", restarting.get("message") or "The job is restarting."), True
    if waits := [each for pod in members if (each := pods.wait(pod, _container(kind, pod)))]:
        return min(waits, key=lambda each: each.state is not State.PENDING), False
    # A TrainJob has no Running condition.
    if any(pods.phase(pod) == "Running" for pod in members) or pods.condition(resource, "Running"):
        active = any(each.get("active") for each in (resource.get("status") or {}).get("jobsStatus") or [])
        return Finding(State.RUNNING, None, "The job is running."), bool(active or pods.condition(resource, "Running"))
    if members:
        message = cause.message if cause else "Its pods have ended."
        return Finding(
            State.RUNNING, "AwaitingOperator", f"{message} The operator has yet to restart or end the job."
        ), False
    return Finding(
        State.PENDING, "Created", "The job has no pods yet. If that lasts, check that its operator runs."
    ), True


class _Members(Labelled):
    def __init__(self, api: Api, kind: Kind, resource: Json, rank: int | None = None) -> None:
        super().__init__(api, resource["metadata"]["namespace"], f"{kind.label}={pods.name(resource)}")
        self._resource, self._rank = resource, rank

    def pods(self, patience: float) -> Sequence[Json]:
        members = [pod for pod in super().pods(patience) if owns(self._resource, pod)]
        return members if self._rank is None else [pod for pod in members if _rank(pod) == str(self._rank)]


def _rank(pod: Json) -> str | None:
    variables = [each for container in pod["spec"]["containers"] for each in container.get("env", [])]
    return next((each.get("value") for each in variables if each["name"] == "RANK"), None)


class Kubeflow:
    name = KUBERNETES
    poll_seconds = 10.0

    def __init__(self, subject: Subject) -> None:
        self._subject, self._kind = subject, KINDS[subject.pin.kind]

    def status(self) -> JobStatus:
        resource, api = self._resource(), self._subject.api
        members = _Members(api, self._kind, resource).pods(self._subject.patience)
        status = status_of(self._kind, resource, members)
        for pod in members:
            if (wait := pods.wait(pod, _container(self._kind, pod))) and wait.message == status.message:
                cause = pods.explain_wait(api, pod, wait)
                return replace(status, reason=cause.reason, message=cause.message)
        return status

    def watch(self) -> Iterator[JobStatus]:
        return iter(())

    def logs(self, request: LogRequest, emit: Emit) -> None:
        resource, api = self._resource(), self._subject.api
        if request.node is not None and (
            self._kind.name != "pytorchjob" or "elasticPolicy" in resource.get("spec", {})
        ):
            raise UsageError("this job's ranks are settled at run time, not by its pods; use `nemo-k8s pod-logs POD`")
        members = _Members(api, self._kind, resource, request.node)
        if not members.pods(retry.PLAIN) and (not request.follow or request.over.is_set()):
            raise NotFoundError("it has no pods" if request.node is None else f"it has no pod with RANK={request.node}")
        options = LogOptions(
            follow=request.follow and not request.over.is_set(), tail=request.tail, usual_container=self._kind.container
        )

        def node_of(pod: Json) -> str | None:
            return pods.name(pod).removeprefix(f"{pods.name(resource)}-") if request.node is None else None

        Session(api, members, options, emit, node_of=node_of, over=request.over).run()

    def cancel(self, keep_log: Callable[[], None]) -> JobStatus:
        """Deleting is Kubeflow's only cancel. In the foreground, so that the resource outlives its pods."""
        keep_log()
        status, pin = self.status(), self._subject.pin
        if status.finished:
            return status
        options = {"propagationPolicy": "Foreground", "preconditions": {"uid": pin.uid}}
        with contextlib.suppress(NotFoundError):  # An earlier try went through.
            try:
                self._subject.api.call("DELETE", self._kind.path(pin.namespace, pin.cluster), options)
            except RejectedError as error:
                raise self._subject.absent(f"it was replaced by another job of that name ({error})") from None
        message = "The job was cancelled."
        return replace(
            status, state=State.CANCELLED, confirmed=True, reason="Cancelled", message=message, ended_at=time.time()
        )

    def survivors(self) -> list[str]:
        pin, left = self._subject.pin, []
        with contextlib.suppress(NotFoundError):
            resource = self._resource()
            if not pods.terminating(resource):  # It ended by itself, and stays for the record.
                members = _Members(self._subject.api, self._kind, resource).pods(retry.PLAIN)
                return [f"pod/{pods.name(pod)}" for pod in members if not pods.has_ended(pod)]
            left.append(f"{pin.kind}/{pin.cluster}")
        metadata = {
            "name": pin.cluster,
            "namespace": pin.namespace,
            "uid": pin.uid,
            "creationTimestamp": times.rfc3339(pin.submitted_at or 0),
        }
        members = _Members(self._subject.api, self._kind, {"metadata": metadata}).pods(retry.PLAIN)
        return left + [f"pod/{pods.name(pod)}" for pod in members]

    def _resource(self) -> Json:
        subject, pin, api = self._subject, self._subject.pin, self._subject.api
        place = f"namespace {subject.namespace!r} of {api}"
        try:
            resource = api.get(self._kind.path(subject.namespace, pin.cluster), subject.patience)
        except NotFoundError:
            raise subject.absent(f"no {pin.kind} {pin.cluster!r} in {place}") from None
        launched = within_launch(pods.created(resource) - api.clock_ahead, pin, _LAUNCH_SLACK)
        if pods.uid(resource) != pin.uid if pin.uid else not launched:
            raise subject.absent(f"the {pin.kind} {pin.cluster!r} in {place} is another launch under the same name")
        subject.locate(subject.namespace, pods.uid(resource))
        subject.learn(submitted_at=pods.created(resource))
        subject.verified = True
        return resource


def installed(api: Api, kind: Kind) -> bool:
    """Discovery is open to every account; listing an absent kind would say 403 to most."""
    try:
        return any(each["name"] == f"{kind.name}s" for each in api.get(f"/apis/{kind.group}")["resources"])
    except NotFoundError:
        return False


def list_jobs(api: Api, namespace: str | None) -> list[JobStatus]:
    jobs = []
    for kind in KINDS.values():
        try:
            resources = list(api.items(kind.path(namespace))) if installed(api, kind) else []
        except ForbiddenError:
            notices.say(f"{kind.name}s are left out; ask for list on {kind.name}s.{kind.group.partition('/')[0]}")
            continue
        members = defaultdict(list)
        for pod in api.items(path("pods", namespace), labelSelector=kind.label) if resources else ():
            members[pod["metadata"]["namespace"], pods.labels_of(pod)[kind.label]].append(pod)
        for resource in resources:
            named = members[resource["metadata"]["namespace"], pods.name(resource)]
            jobs.append(status_of(kind, resource, [pod for pod in named if owns(resource, pod)]))
    return jobs
