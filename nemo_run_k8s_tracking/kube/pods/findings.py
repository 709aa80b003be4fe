"""Why a pod waits or how it ended, in words for the user of the job in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ...model import Json, State, times
from . import fields

DELETED = "PodDeleted"

_DISRUPTIONS = {
    "PreemptionByScheduler": "Preempted",
    "EvictionByEvictionAPI": "Evicted",
    "TerminationByKubelet": "Evicted",
    "DeletionByTaintManager": "NodeLost",
    "DeletionByPodGC": "NodeLost",
}
_DISRUPTION_WORDS = {
    "Preempted": "was preempted",
    "NodeLost": "lost its node",
    "Evicted": "was evicted",
}
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_ADVICE = {
    "OOMKilled": "Ask for more memory, or use less.",
    "Evicted": "Launch again from the last checkpoint.",
    "Preempted": "Launch again from the last checkpoint, or with a higher priority.",
    "NodeLost": "Launch again from the last checkpoint.",
    "Unschedulable": "It starts when a node has room; if none ever will, ask for less.",
    "HeldByKueue": "It starts when its queue has quota; see `kubectl get workloads`.",
    **dict.fromkeys(_PULL_FAILURES, "Check the image's name and the pull secret."),
}


@dataclass(frozen=True)
class Finding:
    """What one pod suggests about the job in it."""

    state: State
    reason: str | None
    message: str
    exit_code: int | None = None


def advised(
    state: State, reason: str, what: str, detail: str | None, exit_code: int | None = None
) -> Finding:
    sentence = f"{what}: {detail.strip()}" if detail else what
    message = f"{sentence.rstrip('.')}. {_ADVICE.get(reason, '')}".strip()
    return Finding(state, reason, message, exit_code)


def death(pod: Json, container: str) -> Finding | None:
    """Return how the container has ended, or is being ended, for good. None if it has not."""
    who = f"Pod {fields.name(pod)}"
    culprit = _culprit(pod, container)
    ended = _exit_of(pod, culprit)
    code = ended.get("exitCode")

    if disruption := _disruption(pod):
        reason, detail = disruption
        return advised(State.FAILED, reason, f"{who} {_DISRUPTION_WORDS[reason]}", detail, code)
    if ended and (fields.has_ended(pod) or not fields.will_restart(pod, container, ended)):
        subject = _subject(pod, culprit)
        if ended.get("reason") == "OOMKilled":
            return advised(State.FAILED, "OOMKilled", f"{subject} ran out of memory", None, code)
        if not fields.terminating(pod):
            state = State.FAILED if code else State.SUCCEEDED
            reason = "ContainerFailed" if code else "Completed"
            return advised(
                state, reason, f"{subject} exited with code {code}", ended.get("message"), code
            )
    if fields.terminating(pod):  # Whatever code it exits with now is the deletion's doing.
        return advised(State.FAILED, DELETED, f"{who} is being deleted", None)
    if fields.phase(pod) == "Failed":
        status = pod["status"]
        return advised(
            State.FAILED,
            status.get("reason") or "PodFailed",
            f"{who} failed",
            status.get("message"),
        )
    if fields.phase(pod) == "Succeeded":
        return advised(State.SUCCEEDED, "Completed", f"{who} completed", None)
    return None


def died_at(pod: Json, container: str) -> float | None:
    """Return the time of the first sign of the container's end."""
    doomed = (
        fields.condition(pod, "TerminationTarget")
        or fields.condition(pod, "DisruptionTarget")
        or {}
    )
    signs = [_exit_of(pod, container).get("finishedAt"), doomed.get("lastTransitionTime")]
    return min(filter(None, map(times.unix, signs)), default=None)


def wait(pod: Json, container: str) -> Finding | None:
    """Return why the container is not running yet, or None if it is past that."""
    status = fields.container_status(pod, container)
    phase = fields.phase(pod)
    if "running" in status.get("state", {}) or phase not in ("Pending", "Running"):
        return None
    if finding := _wait_for_a_node(pod) or _wait_for_a_failing_init(pod, container):
        return finding
    # Init containers come first: while one is stuck, the others only say PodInitializing.
    for each in fields.container_statuses(pod) if phase == "Pending" else [status]:
        if waiting := each.get("state", {}).get("waiting"):
            reason = waiting.get("reason", "Waiting")
            what = f"{_subject(pod, each['name'])} is waiting ({reason})"
            return advised(State.STARTING, reason, what, waiting.get("message"))
    if status.get("state") or phase == "Pending":
        return advised(State.STARTING, "Starting", f"Pod {fields.name(pod)} is starting", None)
    return None


def foremost_wait(members: Iterable[Json], container_of: Callable[[Json], str]) -> Finding | None:
    """Return why a job's pods wait.

    One that is not scheduled yet comes before one that is starting.
    """
    found = filter(None, (wait(pod, container_of(pod)) for pod in members))
    return min(found, key=lambda each: each.state is not State.PENDING, default=None)


def _subject(pod: Json, container: str) -> str:
    if fields.init_container(pod, container):
        return f"Init container {container} of pod {fields.name(pod)}"
    return f"Pod {fields.name(pod)}"


def _exit_of(pod: Json, container: str) -> Json:
    return fields.container_status(pod, container).get("state", {}).get("terminated") or {}


def _culprit(pod: Json, container: str) -> str:
    """Return the container whose exit tells how this one ended: itself, unless it never ran."""
    if fields.phase(pod) != "Failed":
        return container
    if init := fields.failed_init_container(pod, container):
        return init
    if _exit_of(pod, container):
        return container
    names = (each["name"] for each in fields.container_statuses(pod))
    return next((each for each in names if _exit_of(pod, each).get("exitCode")), container)


def _disruption(pod: Json) -> tuple[str, str | None] | None:
    """Return the reason and the cluster's own message."""
    status = pod.get("status", {})
    if status.get("reason") in ("Evicted", "NodeLost"):
        return status["reason"], status.get("message")
    # The conditions alone announce a disruption that may yet be called off.
    if fields.terminating(pod) or fields.has_ended(pod):
        if kueue := fields.condition(pod, "TerminationTarget"):
            reason = "Preempted" if "preempt" in str(kueue).lower() else "Evicted"
            return reason, kueue.get("message")
        if target := fields.condition(pod, "DisruptionTarget"):
            return _DISRUPTIONS.get(target.get("reason", ""), "Evicted"), target.get("message")
    return None


def _wait_for_a_node(pod: Json) -> Finding | None:
    who = f"Pod {fields.name(pod)}"
    if gates := [gate["name"] for gate in pod["spec"].get("schedulingGates") or []]:
        is_kueues = any(gate.startswith("kueue.") for gate in gates)
        reason = "HeldByKueue" if is_kueues else "SchedulingGated"
        return advised(State.PENDING, reason, f"{who} is held back by", ", ".join(gates))
    if unscheduled := fields.condition(pod, "PodScheduled", "False"):
        return advised(
            State.PENDING, "Unschedulable", f"{who} cannot be scheduled", unscheduled.get("message")
        )
    if fields.phase(pod) == "Pending" and not pod["spec"].get("nodeName"):
        return advised(State.PENDING, "Unscheduled", f"{who} is waiting for the scheduler", None)
    return None


def _wait_for_a_failing_init(pod: Json, container: str) -> Finding | None:
    """One finding for the whole crash loop, in which it runs, has ended and backs off by turns."""
    init = fields.failed_init_container(pod, container)
    if not init:
        return None
    ended = fields.last_exit(pod, init)
    what = f"{_subject(pod, init)} exited with code {ended['exitCode']}"
    if not fields.will_restart(pod, init, ended):
        return advised(State.STARTING, "ContainerFailed", what, ended.get("message"))
    return advised(
        State.STARTING, "CrashLoopBackOff", f"{what}, and is being restarted", ended.get("message")
    )
