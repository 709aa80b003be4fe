"""A job's state where its resource and pods do not tell all: they have gone, or never came."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from ...kube import events, pods
from ...kube.api import Api, path
from ...model import Identity, JobStatus, Json, State
from ...model.errors import CannotAskError, NotFoundError
from ...streams import retry
from . import operator_events, state
from .memory import Memory
from .operators import Operator, missing_pods, runtime_of


def of_resource(
    api: Api, operator: Operator, resource: Json, members: Sequence[Json], memory: Memory
) -> JobStatus:
    """Events are asked only for what the status would otherwise lack."""
    job = operator.identity_of(resource)
    status = state.status_of(operator, resource, members, memory.crashes)
    if status.state is State.FAILED and status.exit_code is None:
        told = operator_events.crashes(operator_events.fetch(api, job))
        return state.status_of(operator, resource, members, [*memory.crashes, *told])
    lacks_pods = not members or missing_pods(resource, map(pods.name, members))
    if lacks_pods and not status.finished and not state.is_suspended(resource):
        if not members and (message := _missing_runtime(api, operator, resource)):
            return replace(status, message=message)
        if refusal := operator_events.refusal(operator_events.fetch(api, job)):
            return replace(
                status,
                state=State.PENDING,
                reason=refusal["reason"],
                message=f"The operator cannot make the job's pods. {refusal.get('message')}",
            )
    return events.explained(api, status, members, operator.container_of)


def of_deleted(
    api: Api, operator: Operator, job: Identity, members: Sequence[Json], memory: Memory
) -> JobStatus | None:
    """Return the end of a job whose resource is gone; None if nothing shows it."""
    resource = memory.resource
    if resource and state.end_of(operator, resource):
        return of_resource(api, operator, resource, members, memory)
    if condition := operator_events.end(operator_events.fetch(api, job)):
        resource = resource or operator.stub_of(job)
        conditions = {**(resource.get("status") or {}), "conditions": [condition]}
        return of_resource(api, operator, {**resource, "status": conditions}, members, memory)
    if resource and memory.is_deleted:
        return state.status_of_deleted(operator, resource, members, memory.crashes)
    return None


def _missing_runtime(api: Api, operator: Operator, resource: Json) -> str | None:
    if not (runtime := runtime_of(resource)):
        return None
    kind, name = runtime
    namespace = resource["metadata"]["namespace"] if kind == "TrainingRuntime" else None
    # Few may read a cluster's runtimes. The operator's event then says the same.
    with contextlib.suppress(CannotAskError, ValueError):
        try:
            api.get(path(f"{kind.lower()}s", namespace, name, operator.api_version), retry.ONCE)
        except NotFoundError:
            return (
                f"The job has no pods, since its {kind} {name!r} does not exist. "
                f"Create that, or launch again with one from `kubectl get {kind.lower()}s`."
            )
    return None
