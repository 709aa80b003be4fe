"""Reading a pod's metadata, spec and status."""

from __future__ import annotations

from ...model import ContainerStatus, Json, PodStatus, times
from .accelerators import gpus

_STATUS_LISTS = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")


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
    conditions: list[Json] = (resource.get("status") or {}).get("conditions") or []
    for each in conditions:
        if each.get("type") == kind and each.get("status") == status:
            return each
    return None


def node_is_silent(pod: Json) -> bool:
    """The node controller marks the pod unready; only a kubelet would mark its containers too."""
    if phase(pod) != "Running" or pod["spec"].get("readinessGates"):
        return phase(pod) == "Unknown"
    return bool(condition(pod, "Ready", "False") and condition(pod, "ContainersReady"))


def container_statuses(pod: Json) -> list[Json]:
    """Return them all, with the init containers' first."""
    return [each for key in _STATUS_LISTS for each in pod.get("status", {}).get(key) or []]


def container_status(pod: Json, container: str) -> Json:
    return _named(container_statuses(pod), container)


def init_container(pod: Json, container: str) -> Json:
    """Return its spec, or nothing if it is not an init container."""
    return _named(pod["spec"].get("initContainers", []), container)


def has_run(pod: Json, container: str) -> bool:
    """Whether the container has ever started, and so has a log."""
    status = container_status(pod, container)
    states = [status.get("state", {}), status.get("lastState", {})]
    return any("running" in state or _was_started(state.get("terminated")) for state in states)


def _was_started(exited: Json | None) -> bool:
    # When a pod is stopped early, the kubelet makes up such an end for each container that waited.
    return exited is not None and exited.get("reason") != "ContainerStatusUnknown"


def last_exit(pod: Json, container: str) -> Json:
    """Return how the container's latest finished run ended, or nothing."""
    status = container_status(pod, container)
    return (
        status.get("state", {}).get("terminated")
        or status.get("lastState", {}).get("terminated")
        or {}
    )


def failed_init_container(pod: Json, container: str) -> str | None:
    """Return the init container whose failure keeps this container from starting."""
    if has_run(pod, container):
        return None
    # Sidecars come last: they are killed, with a code of their own, when another has failed.
    for spec in sorted(pod["spec"].get("initContainers", []), key=_is_sidecar):
        init = str(spec["name"])
        is_serving = _is_sidecar(spec) and container_status(pod, init).get("started")
        if has_run(pod, init) and last_exit(pod, init).get("exitCode") and not is_serving:
            return init
    return None


def _is_sidecar(init: Json) -> bool:
    return "restartPolicy" in init


def will_restart(pod: Json, container: str, ended: Json) -> bool:
    spec = pod["spec"]
    if terminating(pod) or _named(spec.get("ephemeralContainers", []), container):
        return False
    init = init_container(pod, container)
    own = init or _named(spec["containers"], container)
    if own.get("restartPolicyRules"):
        return True
    policy = own.get("restartPolicy") or spec.get("restartPolicy", "Always")
    if policy == "Always" and init and not _is_sidecar(init):
        policy = "OnFailure"
    return bool(policy == "Always" or (policy == "OnFailure" and ended.get("exitCode") != 0))


def summary(pod: Json) -> PodStatus:
    return PodStatus(
        name=name(pod),
        phase=phase(pod),
        containers=tuple(map(_container_summary, container_statuses(pod))),
        node=pod["spec"].get("nodeName"),
        gpus=gpus(pod),
        terminating=terminating(pod),
        created_at=created(pod),
    )


def _container_summary(status: Json) -> ContainerStatus:
    state, detail = next(iter((status.get("state") or {"waiting": {}}).items()))
    return ContainerStatus(
        name=status["name"],
        state=state,
        reason=detail.get("reason"),
        exit_code=detail.get("exitCode"),
        restarts=status.get("restartCount", 0),
    )


def _named(containers: list[Json], container: str) -> Json:
    return next((each for each in containers if each["name"] == container), {})
