"""A job's state, from its conditions and then its pods. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...kube import pods
from ...kube.pods import Finding
from ...model import JobStatus, Json, State, times
from ..protocols import KUBERNETES
from .operators import Operator

_STOPPED_FROM_OUTSIDE = (137, 143)


def status_of(operator: Operator, resource: Json, members: Sequence[Json]) -> JobStatus:
    end = pods.condition(resource, "Failed") or pods.condition(resource, operator.succeeded)
    declared = _declared(operator, resource, members)
    finding = declared or _from_pods(operator, resource, members)
    running = finding.reason is None and _says_running(resource)
    summaries = tuple(map(pods.summary, members))
    held_gpus = sum(pod.gpus for pod in summaries if pod.phase == "Running" and not pod.terminating)
    return JobStatus(
        **vars(finding),
        confirmed=bool(declared) or not members or running,
        source=KUBERNETES,
        kind=operator.kind,
        cluster=pods.name(resource),
        name=pods.name(resource),
        namespace=resource["metadata"]["namespace"],
        pods=summaries,
        idle_gpus=held_gpus if end else 0,
        restarts=max((each.restarts for pod in summaries for each in pod.containers), default=0),
        submitted_at=pods.created(resource),
        started_at=times.unix((resource.get("status") or {}).get("startTime")),
        ended_at=times.unix(end.get("lastTransitionTime")) if end else None,
    )


def _declared(operator: Operator, resource: Json, members: Sequence[Json]) -> Finding | None:
    """Return the state where the resource itself settles it."""
    if failed := pods.condition(resource, "Failed"):
        message = failed.get("message") or "The job failed."
        cause = _first_death(operator, members)
        if cause and cause.reason != pods.DELETED:
            return replace(cause, message=f"{message.rstrip('.')}. {cause.message}")
        return Finding(State.FAILED, failed.get("reason") or "Failed", message)
    if pods.condition(resource, operator.succeeded):
        return Finding(State.SUCCEEDED, None, "The job succeeded.", 0)
    if pods.terminating(resource):
        return Finding(State.CANCELLED, "Cancelled", "The job was deleted before it ended.")
    spec = resource.get("spec") or {}
    if (
        pods.condition(resource, "Suspended")
        or spec.get("suspend")
        or spec.get("runPolicy", {}).get("suspend")
    ):
        if queue := pods.labels_of(resource).get("kueue.x-k8s.io/queue-name"):
            return Finding(
                State.PENDING,
                "HeldByKueue",
                f"The job is suspended until Kueue's queue {queue} admits it.",
            )
        return Finding(State.PENDING, "Suspended", "The job is suspended.")
    if restarting := pods.condition(resource, "Restarting"):
        return Finding(
            State.STARTING, "Restarting", restarting.get("message") or "The job is restarting."
        )
    return None


def _from_pods(operator: Operator, resource: Json, members: Sequence[Json]) -> Finding:
    if wait := pods.foremost_wait(members, operator.container_of):
        return wait
    if any(pods.phase(pod) == "Running" for pod in members) or pods.condition(resource, "Running"):
        return Finding(State.RUNNING, None, "The job is running.")
    if members:
        cause = _first_death(operator, members)
        message = cause.message if cause else "Its pods have ended."
        return Finding(
            State.RUNNING,
            "AwaitingOperator",
            f"{message} The operator has yet to restart or end the job.",
        )
    return Finding(
        State.PENDING,
        "Created",
        "The job has no pods yet. If that lasts, check that its operator runs.",
    )


def _says_running(resource: Json) -> bool:
    """A TrainJob has no Running condition, but counts its active jobs."""
    jobs = (resource.get("status") or {}).get("jobsStatus") or []
    return bool(pods.condition(resource, "Running")) or any(each.get("active") for each in jobs)


def _first_death(operator: Operator, members: Sequence[Json]) -> Finding | None:
    """Return the failure that is likeliest to have caused the others."""

    def is_consequence(death: Finding) -> tuple[bool, bool]:
        stopped = death.reason == "ContainerFailed" and death.exit_code in _STOPPED_FROM_OUTSIDE
        return death.reason == pods.DELETED, stopped

    deaths = filter(None, (pods.death(pod, operator.container_of(pod)) for pod in members))
    return min(
        (each for each in deaths if each.state is State.FAILED), key=is_consequence, default=None
    )
