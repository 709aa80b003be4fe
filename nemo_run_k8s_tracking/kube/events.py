"""Asking events why a pod waits, where its status gives no cause, as for a failed mount."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..model import JobStatus, Json
from ..model.errors import CannotAskError
from ..streams import retry
from . import pods
from .api import Api, path
from .pods import Finding

_NO_CAUSE = ("ContainerCreating", "PodInitializing", "Starting")


def matching(api: Api, namespace: str | None, selector: str) -> list[Json]:
    """Return none if they cannot be read at once, since they only add to what is known."""
    try:
        return list(api.items(path("events", namespace), fieldSelector=selector, budget=retry.ONCE))
    except CannotAskError:
        return []


def explain_wait(api: Api, pod: Json, finding: Finding) -> Finding:
    """Return the pod's latest warning in place of a finding that names no cause."""
    if finding.reason not in _NO_CAUSE:
        return finding
    selector = f"involvedObject.uid={pods.uid(pod)},type=Warning"
    warnings = matching(api, pod["metadata"]["namespace"], selector)
    causes = [each for each in warnings if each.get("reason") != "FailedScheduling"]
    if not causes:
        return finding
    last = max(causes, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or "")
    what = f"Pod {pods.name(pod)} cannot start"
    return pods.advised(finding.state, last["reason"], what, last.get("message"))


def explained(
    api: Api, status: JobStatus, members: Sequence[Json], container_of: Callable[[Json], str]
) -> JobStatus:
    """Add the cause to a status that is one of those pods' wait."""
    for pod in members:
        if (wait := pods.wait(pod, container_of(pod))) and wait.message == status.message:
            cause = explain_wait(api, pod, wait)
            return replace(status, reason=cause.reason, message=cause.message)
    return status
