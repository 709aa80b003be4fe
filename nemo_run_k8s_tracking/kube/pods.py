"""What a pod's JSON says. No I/O."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..model import ContainerStatus, Json, PodStatus, State, times

_DISRUPTIONS = {
    "PreemptionByScheduler": "Preempted",
    "EvictionByEvictionAPI": "Evicted",
    "TerminationByKubelet": "Evicted",
    "DeletionByTaintManager": "NodeLost",
    "DeletionByPodGC": "NodeLost",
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
DELETED = "PodDeleted"


@dataclass(frozen=True)
class Finding:
    """What one pod suggests about the job in it."""

    state: State
    reason: str | None
    message: str
    exit_code: int | None = None


def name(pod: Json) -> str:
    return str(pod["metadata"]["name"])


def uid(pod: Json) -> str:
    return str(pod["metadata"].get("uid"))


def labels_of(pod: Json) -> Json:
    return pod["metadata"].get("labels") or {}


def annotations_of(pod: Json) -> Json:
    return pod["metadata"].get("annotations") or {}


def created(pod: Json) -> float:
    return times.unix(pod["metadata"].get("creationTimestamp")) or 0.0


def phase(pod: Json) -> str:
    return str(pod.get("status", {}).get("phase", "Pending"))


def has_ended(pod: Json) -> bool:
    return phase(pod) in ("Succeeded", "Failed")


def terminating(pod: Json) -> bool:
    return bool(pod["metadata"].get("deletionTimestamp"))


def condition(resource: Json, kind: str, status: str = "True") -> Json | None:
    conditions = (resource.get("status") or {}).get("conditions") or []
    return next((each for each in conditions if each.get("type") == kind and each.get("status") == status), None)


def container_status(pod: Json, container: str) -> Json:
    return next((each for each in _container_statuses(pod) if each["name"] == container), {})


def _container_statuses(pod: Json) -> list[Json]:
    kinds = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    return [each for kind in kinds for each in pod.get("status", {}).get(kind) or []]


def gpus(pod: Json) -> int:
    """Return the GPUs that the pod asks for, of any vendor, counting MIG slices."""
    total = 0
    for container in pod["spec"]["containers"]:
        resources = container.get("resources", {})
        for resource, count in {**resources.get("requests", {}), **resources.get("limits", {})}.items():
            if (resource.endswith("/gpu") or "/mig-" in resource) and str(count).isdecimal():
                total += int(count)
    return total


def summary(pod: Json) -> PodStatus:
    containers = []
    for each in _container_statuses(pod):
        state, detail = next(iter((each.get("state") or {"waiting": {}}).items()))
        restarts = each.get("restartCount", 0)
        containers.append(ContainerStatus(each["name"], state, detail.get("reason"), detail.get("exitCode"), restarts))
    return PodStatus(
        name(pod), phase(pod), tuple(containers), pod["spec"].get("nodeName"), gpus(pod), terminating(pod), created(pod)
    )


def advised(state: State, reason: str, what: str, detail: str | None, exit_code: int | None = None) -> Finding:
    sentence = f"{what}: {detail.strip()}" if detail else what
    return Finding(state, reason, f"{sentence.rstrip('.')}. {_ADVICE.get(reason, '')}".strip(), exit_code)


def death(pod: Json, container: str) -> Finding | None:
    """Return how the container has ended, or is being ended, for good. None if it has not."""
    status, who = pod.get("status", {}), f"Pod {name(pod)}"
    ended = container_status(pod, container).get("state", {}).get("terminated")
    if phase(pod) == "Failed" and not ended:
        failures = (each.get("state", {}).get("terminated") for each in _container_statuses(pod))
        ended = next((each for each in failures if each and each.get("exitCode")), None)
    code = ended.get("exitCode") if ended else None
    if disruption := _disruption(pod):
        reason, detail = disruption
        what = {"Preempted": "was preempted", "NodeLost": "lost its node"}.get(reason, "was evicted")
        return advised(State.FAILED, reason, f"{who} {what}", detail, code)
    if ended and (has_ended(pod) or not will_restart(pod, container, ended)):
        if ended.get("reason") == "OOMKilled":
            return advised(State.FAILED, "OOMKilled", f"{who} ran out of memory", None, code)
        if not terminating(pod):
            state, reason = (State.FAILED, "ContainerFailed") if code else (State.SUCCEEDED, "Completed")
            return advised(state, reason, f"{who} exited with code {code}", ended.get("message"), code)
    if terminating(pod):  # Whatever code it exits with now is the deletion's doing.
        return advised(State.FAILED, DELETED, f"{who} is being deleted", None)
    if phase(pod) == "Failed":
        return advised(State.FAILED, status.get("reason") or "PodFailed", f"{who} failed", status.get("message"))
    return advised(State.SUCCEEDED, "Completed", f"{who} completed", None) if phase(pod) == "Succeeded" else None


def died_at(pod: Json, container: str) -> float | None:
    """Return the time of the first sign of the container's end."""
    ended = container_status(pod, container).get("state", {}).get("terminated") or {}
    doomed = condition(pod, "TerminationTarget") or condition(pod, "DisruptionTarget") or {}
    return min(filter(None, map(times.unix, (ended.get("finishedAt"), doomed.get("lastTransitionTime")))), default=None)


def _disruption(pod: Json) -> tuple[str, str | None] | None:
    status = pod.get("status", {})
    if status.get("reason") in ("Evicted", "NodeLost"):
        return status["reason"], status.get("message")
    # The conditions alone announce a disruption that may yet be called off.
    if terminating(pod) or has_ended(pod):
        if kueue := condition(pod, "TerminationTarget"):
            return "Preempted" if "preempt" in str(kueue).lower() else "Evicted", kueue.get("message")
        if target := condition(pod, "DisruptionTarget"):
            return _DISRUPTIONS.get(target.get("reason", ""), "Evicted"), target.get("message")
    return None


def will_restart(pod: Json, container: str, ended: Json) -> bool:
    spec = pod["spec"]
    if terminating(pod) or any(each["name"] == container for each in spec.get("ephemeralContainers", [])):
        return False
    init = next((each for each in spec.get("initContainers", []) if each["name"] == container), None)
    own: Json = init or next((each for each in spec["containers"] if each["name"] == container), {})
    policy = own.get("restartPolicy") or spec.get("restartPolicy", "Always")
    if policy == "Always" and init and "restartPolicy" not in init:
        policy = "OnFailure"
    return (
        bool(own.get("restartPolicyRules"))
        or policy == "Always"
        or (policy == "OnFailure" and ended.get("exitCode") != 0)
    )


def node_is_silent(pod: Json) -> bool:
    """The node controller marks the pod unready; only a kubelet would mark its containers too."""
    lost = (
        condition(pod, "Ready", "False") and condition(pod, "ContainersReady") and not pod["spec"].get("readinessGates")
    )
    return phase(pod) == "Unknown" or (phase(pod) == "Running" and bool(lost))


def wait(pod: Json, container: str) -> Finding | None:
    """Return why the container is not running yet, or None if it is past that."""
    who, state = f"Pod {name(pod)}", container_status(pod, container).get("state", {})
    if "running" in state or phase(pod) not in ("Pending", "Running"):
        return None
    if gates := [gate["name"] for gate in pod["spec"].get("schedulingGates") or []]:
        reason = "HeldByKueue" if any(gate.startswith("kueue.") for gate in gates) else "SchedulingGated"
        return advised(State.PENDING, reason, f"{who} is held back by", ", ".join(gates))
    if unscheduled := condition(pod, "PodScheduled", "False"):
        return advised(State.PENDING, "Unschedulable", f"{who} cannot be scheduled", unscheduled.get("message"))
    if phase(pod) == "Pending" and not pod["spec"].get("nodeName"):
        return advised(State.PENDING, "Unscheduled", f"{who} is waiting for the scheduler", None)
    # Init containers come first: while one is stuck, the others only say PodInitializing.
    for each in _container_statuses(pod) if phase(pod) == "Pending" else [container_status(pod, container)]:
        if waiting := each.get("state", {}).get("waiting"):
            reason = waiting.get("reason", "Waiting")
            return advised(State.STARTING, reason, f"{who} is waiting ({reason})", waiting.get("message"))
    return advised(State.STARTING, "Starting", f"{who} is starting", None) if state or phase(pod) == "Pending" else None


def foremost_wait(members: Iterable[Json], container_of: Callable[[Json], str]) -> Finding | None:
    """Return why a job's pods wait. One that is not scheduled yet comes before one that is starting."""
    found = filter(None, (wait(pod, container_of(pod)) for pod in members))
    return min(found, key=lambda each: each.state is not State.PENDING, default=None)
