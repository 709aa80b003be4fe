"""The source that asks a SkyPilot cluster's pods."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...kube import pods
from ...kube.logs.options import LogOptions
from ...kube.logs.selection import Fixed
from ...kube.logs.session import Session
from ...model import Emit, JobStatus, Json, State
from ...model.errors import CannotAskError, ForbiddenError, NotFoundError, TransientError, UsageError
from ...streams import retry, scope
from ..base import KUBERNETES, LastResort, LogRequest, Subject
from . import remote
from .cluster import Cluster, container_of, is_running, runs_skypilot
from .job_log import JobLog
from .sighting import Sighting, look, pinned_cluster, with_row
from .state import Table

_RELIST_SECONDS = 6.0
_CANCEL_SECONDS = 90.0


class ClusterPods:
    name = KUBERNETES
    poll_seconds = 5.0

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._watchable: Cluster | None = None

    def status(self) -> JobStatus:
        self._watchable = None
        sighting = look(self._subject)
        status = sighting.status(self._subject.api)
        if sighting.row:
            self._watchable = sighting.cluster
        elif isinstance(sighting.fault, TransientError) and status.state is State.RUNNING:
            raise sighting.fault
        elif status.state is State.RUNNING or (sighting.table.problem and not status.finished):
            raise LastResort(_blindness(sighting), lambda: self._warned(sighting, status))
        return status

    def watch(self) -> Iterator[JobStatus]:
        """One exec reports the row as it changes; the pods are listed again every few seconds."""
        subject, cluster, listed = self._subject, self._watchable, time.monotonic()
        if not cluster or not cluster.head:
            return
        for message, _ in remote.messages(subject.api, cluster.head, {"do": "watch", "job_id": subject.pin.job_id}):
            if time.monotonic() - listed >= _RELIST_SECONDS:
                cluster, listed = pinned_cluster(subject), time.monotonic()
            sighting = with_row(subject, Sighting(cluster, Table.parse(message)))
            if not (sighting and sighting.row and cluster.head):
                return
            yield sighting.status()

    def logs(self, request: LogRequest, emit: Emit) -> None:
        sighting = look(self._subject)
        while not sighting.row and (status := sighting.status(self._subject.api)).state in (
            State.PENDING,
            State.STARTING,
        ):
            if not request.follow or request.over.is_set():
                self._subject.once.say(f"the job has no log yet. {status.message}")
                return
            self._subject.once.say(f"waiting for the job to start. {status.message}")
            scope.sleep(2)
            sighting = retry.call(lambda: look(self._subject), retry.FOLLOWER)
        if isinstance(sighting.fault, TransientError) and not sighting.status().finished:
            raise sighting.fault

        def poorer(why: str) -> LastResort:
            return LastResort(why, lambda: self._container_logs(sighting, request, emit))

        if not sighting.row and not self._has_files(sighting):
            raise poorer(_blindness(sighting))
        try:
            JobLog(self._subject, sighting, request, emit).run()
        except ForbiddenError as error:
            raise error if sighting.row else poorer(str(error)) from None

    def _has_files(self, sighting: Sighting) -> bool:
        """With a damaged table or a dead head, the files can still be found by the job's id."""
        living = [pod for pod in sighting.cluster.members if is_running(pod)]
        if sighting.fault or self._subject.pin.job_id is None or not living:
            return False
        headless = sighting.cluster.head not in living and (self._subject.verified or runs_skypilot(living[0]))
        return bool(sighting.table.problem) or (headless and sighting.status().finished)

    def cancel(self, keep_log: Callable[[], None]) -> None:
        subject, sighting = self._subject, look(self._subject)
        cluster, row = sighting.cluster, sighting.row
        subject.refuse_to_guess()
        if cluster.managed_id is not None:
            raise UsageError(
                f"{cluster.name} runs a managed job, which would be recovered; cancel managed/{cluster.managed_id}"
            )
        if not row or not cluster.head:
            why = sighting.table.problem or f"there is no job in its pods to cancel. {sighting.status().message}"
            raise CannotAskError(
                f"{why.rstrip('.')}. To remove the whole cluster: sky down {shlex.quote(cluster.name)}"
            )
        if row.status == "INIT":
            raise CannotAskError(
                "SkyPilot is still submitting the job, and cannot cancel it yet; try again in a moment"
            )
        head = cluster.head
        scope.within(
            _CANCEL_SECONDS,
            lambda: retry.call(
                lambda: list(remote.messages(subject.api, head, {"job_id": row.job_id}, program="cancel")), retry.PLAIN
            ),
            lambda: CannotAskError(f"SkyPilot's cancel did not finish in pod {pods.name(head)}"),
        )

    def survivors(self) -> list[str]:
        subject = self._subject

        def in_pod(pod: Json) -> list[str]:
            try:
                found = remote.ask(subject.api, pod, {"do": "survivors", "job_id": subject.pin.job_id}, retry.BRIEF)
            except NotFoundError:
                return []
            except TransientError:
                return [f"whatever runs in pod {pods.name(pod)}, which does not answer"]
            return [f"{process} in pod {pods.name(pod)}" for process in found["processes"]]

        running = [pod for pod in look(subject).cluster.members if is_running(pod)]
        return [process for processes in scope.parallel_map(in_pod, running) for process in processes]

    def _warned(self, sighting: Sighting, status: JobStatus) -> JobStatus:
        self._warn(sighting)
        return replace(status, notes=(*status.notes, f"Inferred from the pods, since {_blindness(sighting)}."))

    def _warn(self, sighting: Sighting) -> None:
        cost = (
            "The state is inferred from the pods, which may outlive the job; the log is the containers', "
            "which may drop lines and mix jobs; and the job cannot be cancelled."
        )
        self._subject.once.say(f"{_blindness(sighting)}. {cost}", key="blind")

    def _container_logs(self, sighting: Sighting, request: LogRequest, emit: Emit) -> None:
        self._warn(sighting)
        cluster, api = sighting.cluster, self._subject.api
        members = cluster.members if request.node is None else cluster.members[request.node : request.node + 1]
        if not members:
            raise UsageError(
                f"the cluster has {len(cluster.members)} pod(s); --node takes 0 to {len(cluster.members) - 1}"
            )
        options = LogOptions(container=container_of(members[0]), follow=request.follow, tail=request.tail)
        names = {pods.uid(pod): cluster.node_name(pod) for pod in members if len(members) > 1}
        Session(
            api, Fixed(members), options, emit, node_of=lambda pod: names.get(pods.uid(pod)), over=request.over
        ).run()


def _blindness(sighting: Sighting) -> str:
    head = sighting.cluster.head
    if head and is_running(head):
        return sighting.table.problem or f"pod {pods.name(head)} has no SkyPilot job table"
    return "the head pod is not running, so its job table and log files cannot be read"
