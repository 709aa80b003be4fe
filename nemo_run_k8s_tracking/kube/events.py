"""Asking events why a pod waits, where its status gives no cause, as for a failed mount."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..model import JobStatus, Json
from ..model.errors import CannotAskError
from ..streams import retry
from . import pods
from .api import Api, path
from .pods import Finding

_NO_CAUSE = ("ContainerCreating", "PodInitializing", "Starting")


def explain_wait(api: Api, pod: Json, finding: Finding) -> Finding:
    """Return the pod's latest warning in place of a finding that names no cause."""
    if finding.reason not in _NO_CAUSE:
        return finding
    with contextlib.suppress(CannotAskError):
        selector = f"involvedObject.uid={pods.uid(pod)},type=Warning"
        events = api.items(
            path("events", pod["metadata"]["namespace"]), fieldSelector=selector, budget=retry.ONCE
        )
        if causes := [each for each in events if each.get("reason") != "FailedScheduling"]:
            last = max(
                causes, key=lambda each: each.get("lastTimestamp") or each.get("eventTime") or ""
            )
            what = f"Pod {pods.name(pod)} cannot start"
            return pods.advised(finding.state, last["reason"], what, last.get("message"))
    return finding


def explained(
    api: Api, status: JobStatus, members: Sequence[Json], container_of: Callable[[Json], str]
) -> JobStatus:
    """Add the cause to a status that is one of those pods' wait."""
    for pod in members:
        if (wait := pods.wait(pod, container_of(pod))) and wait.message == status.message:
            cause = explain_wait(api, pod, wait)
            return replace(status, reason=cause.reason, message=cause.message)
    return status
