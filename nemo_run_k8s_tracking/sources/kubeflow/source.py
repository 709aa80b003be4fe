"""The source that asks a Kubeflow job's resource and its pods."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from ...kube import events, pods
from ...kube.api import Api
from ...kube.logs.options import LogOptions
from ...kube.logs.selection import Labelled
from ...kube.logs.session import Session
from ...model import Emit, JobStatus, Json, State, times
from ...model.errors import NotFoundError, RejectedError, UsageError
from ...streams import retry
from ..base import KUBERNETES, LogRequest, Subject
from ..skypilot.rows import within_launch
from .kinds import KINDS, Kind, owns, rank_of
from .state import status_of

_LAUNCH_SLACK = 5.0


class _Members(Labelled):
    def __init__(self, api: Api, kind: Kind, resource: Json, rank: int | None = None) -> None:
        super().__init__(api, resource["metadata"]["namespace"], f"{kind.label}={pods.name(resource)}")
        self._resource, self._rank = resource, rank

    def pods(self, budget: retry.Budget) -> Sequence[Json]:
        members = [pod for pod in super().pods(budget) if owns(self._resource, pod)]
        return members if self._rank is None else [pod for pod in members if rank_of(pod) == str(self._rank)]


class Kubeflow:
    name = KUBERNETES
    poll_seconds = 10.0

    def __init__(self, subject: Subject) -> None:
        self._subject, self._kind = subject, KINDS[subject.pin.kind]

    def status(self) -> JobStatus:
        resource, api = self._resource(), self._subject.api
        members = _Members(api, self._kind, resource).pods(self._subject.budget)
        return events.explained(api, status_of(self._kind, resource, members), members, self._kind.container_of)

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
            resource = api.get(self._kind.path(subject.namespace, pin.cluster), subject.budget)
        except NotFoundError:
            raise subject.absent(f"no {pin.kind} {pin.cluster!r} in {place}") from None
        launched = within_launch(pods.created(resource) - api.clock_ahead, pin, _LAUNCH_SLACK)
        if pods.uid(resource) != pin.uid if pin.uid else not launched:
            raise subject.absent(f"the {pin.kind} {pin.cluster!r} in {place} is another launch under the same name")
        subject.locate(subject.namespace, pods.uid(resource))
        subject.learn(submitted_at=pods.created(resource))
        subject.verified = True
        return resource
