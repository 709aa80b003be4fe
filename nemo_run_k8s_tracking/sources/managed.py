"""SkyPilot's managed jobs. The server runs their controller, so it is the authority; the pods are one attempt."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from .. import notices, scope
from ..errors import AmbiguousTargetError, CannotAskError, NotFoundError, TransientError
from ..kube import pods, retry
from ..model import ENDED_UNKNOWN, Emit, JobStatus, Json, Pin, State
from .base import KUBERNETES, MANAGED, SERVER, SKYPILOT, LastResort, LogRequest, Subject
from .server.client import FRESH_SECONDS, Server
from .server.log import ServerLog
from .skypilot import resolver, rows, state
from .skypilot.cluster import Cluster, managed_id_of
from .skypilot.source import ClusterPods

_STATES = {
    "PENDING": (State.PENDING, "Queued", "The job is waiting for SkyPilot's controller."),
    "SUBMITTED": (State.PENDING, "Queued", "The job is waiting for SkyPilot's controller."),
    "STARTING": (State.STARTING, "Provisioning", "SkyPilot is launching the job's cluster."),
    "RUNNING": (State.RUNNING, None, "The job is running."),
    "WINDING_DOWN": (State.RUNNING, "WindingDown", "The job's work is done, and SkyPilot is collecting its results."),
    "RECOVERING": (State.STARTING, "Recovering", "The job lost its cluster, and SkyPilot is launching another."),
    "CANCELLING": (State.RUNNING, "Cancelling", "SkyPilot is cancelling the job."),
    "SUCCEEDED": (State.SUCCEEDED, None, "The job succeeded."),
    "CANCELLED": (State.CANCELLED, "Cancelled", "The job was cancelled."),
    "FAILED": (State.FAILED, "NonZeroExit", "The job failed."),
    "FAILED_SETUP": (State.FAILED, "SetupFailed", "The job's setup failed."),
    "FAILED_PRECHECKS": (State.FAILED, "PrechecksFailed", "The job failed SkyPilot's checks before launch."),
    "FAILED_NO_RESOURCE": (State.FAILED, "NoResources", "SkyPilot found no resources for the job."),
    "FAILED_CONTROLLER": (State.FAILED, "ControllerFailed", "SkyPilot's controller for the job failed."),
}


def status_of(tasks: list[Json]) -> JobStatus:
    """Return a managed job's state from its tasks' records: that of the first that has not succeeded. No I/O."""
    tasks = sorted(tasks, key=lambda task: task.get("task_id") or 0)
    task = next((each for each in tasks if each["status"] != "SUCCEEDED"), tasks[-1])
    unknown = f"SkyPilot reports the state {task['status']}, which this package does not know; try upgrading it."
    job_state, reason, message = _STATES.get(
        task["status"], (State.UNKNOWN, ENDED_UNKNOWN if task.get("end_at") else "UnknownState", unknown)
    )
    recoveries = sum(each.get("recovery_count") or 0 for each in tasks)
    return JobStatus(
        state=job_state,
        confirmed=job_state is not State.UNKNOWN,
        source=SERVER,
        reason=reason,
        message=f"{message} {task.get('failure_reason') or task.get('details') or ''}".strip(),
        exit_code=0 if job_state is State.SUCCEEDED else None,
        kind=MANAGED,
        cluster=f"{MANAGED}/{task['job_id']}",
        job_id=task["job_id"],
        name=task.get("job_name"),
        user=task.get("user_name"),
        restarts=recoveries,
        submitted_at=tasks[0].get("submitted_at"),
        started_at=tasks[0].get("start_at"),
        ended_at=task.get("end_at"),
    )


def is_pinned(task: Json, pin: Pin) -> bool:
    """A server that has lost its state gives the same ids out again. `submitted_at` is set when the job starts."""
    started = task.get("submitted_at")
    if pin.submitted_at is not None:
        return started is not None and abs(started - pin.submitted_at) < 0.001
    if pin.task not in (None, task.get("job_name")):
        return False
    if task.get("of_experiment") is not None:
        return bool(task["of_experiment"])
    return started is None or started >= (pin.launched_after or 0) - rows.CLOCK_SKEW


class ManagedServer:
    name = SERVER
    poll_seconds = 10.0  # The server starts a process for each question.

    def __init__(self, subject: Subject) -> None:
        # Set when the job's own server no longer has it: pods made after that time are another job's.
        self.disowned_at: float | None = None
        self._subject = subject
        self._server = Server.at(subject.pin.endpoint)
        self._latest: tuple[float, list[Json]] = (0, [])

    def status(self) -> JobStatus:
        return status_of(self._tasks())

    def watch(self) -> Iterator[JobStatus]:
        return iter(())

    def logs(self, request: LogRequest, emit: Emit) -> None:
        def fetch(follow: bool, is_late: Callable[[float], bool]) -> Iterator[bytes]:
            return self._server.stream("managed_logs", is_late, job_id=self._subject.pin.job_id, follow=follow)

        def attempt() -> int:
            return sum(task.get("recovery_count") or 0 for task in self._recent_tasks())

        nodes = rows.Row(0, "", resources=self._recent_tasks()[0].get("resources")).nodes
        ServerLog(fetch, nodes, request, emit, attempt).run()

    def cancel(self, keep_log: Callable[[], None]) -> None:
        self._recent_tasks()
        self._server.call("managed_cancel", job_id=self._subject.pin.job_id)

    def survivors(self) -> list[str]:
        # The controller takes the cluster down before it reports CANCELLED.
        return [] if self.status().finished else ["its cluster, which SkyPilot is taking down"]

    def _recent_tasks(self) -> list[Json]:
        read_at, tasks = self._latest
        return tasks if tasks and time.monotonic() - read_at < FRESH_SECONDS else self._tasks()

    def _tasks(self) -> list[Json]:
        pin = self._subject.pin
        tasks: list[Json] = self._server.call("managed", job_id=pin.job_id, experiment=pin.experiment)
        first = min(tasks, key=lambda task: task.get("task_id") or 0, default=None)
        if first is None or not is_pinned(first, pin):
            if pin.endpoint in (None, self._server.address):
                self.disowned_at = (first and first.get("submitted_at")) or math.inf
            what = "another job under the id" if first else "no managed job"
            raise NotFoundError(f"{self._server} has {what} {pin.job_id}; check `sky api info`")
        self._subject.learn(
            submitted_at=first.get("submitted_at"), task=first.get("job_name"), endpoint=self._server.address
        )
        self._subject.verified, self.disowned_at = True, None
        self._latest = time.monotonic(), tasks
        return tasks


class ManagedPods:
    name = KUBERNETES
    poll_seconds = 5.0

    def __init__(self, subject: Subject, server: ManagedServer) -> None:
        self._subject, self._server = subject, server

    def status(self) -> JobStatus:
        def managed(attempt: JobStatus) -> JobStatus:
            pin = self._subject.pin
            status = state.as_managed(attempt, pin.job_id or 0, last_task=bool(pin.app_id) and self._subject.verified)
            return replace(status, submitted_at=pin.submitted_at)

        try:
            return managed(ClusterPods(self._attempt(self._cluster())).status())
        except LastResort as poorer:
            answer = poorer.answer
            raise LastResort(str(poorer), lambda: managed(answer())) from None
        except NotFoundError as error:
            if self._server.disowned_at is None:
                raise TransientError(f"{error}. It may be between two attempts, which only the server knows") from None
            # No pods where it ran, and no controller to make new ones.
            raise (self._subject.absent(str(error)) if self._subject.pin.server else error) from None

    def watch(self) -> Iterator[JobStatus]:
        return iter(())

    def logs(self, request: LogRequest, emit: Emit) -> None:
        read: set[tuple[str | None, int | None]] = set()
        while True:
            last_look = not request.follow or request.over.is_set()
            try:
                attempt = self._attempt(self._cluster())
                status = ClusterPods(attempt).status()
                if attempt.pin.job_id is not None and (attempt.pin.uid, attempt.pin.job_id) not in read:
                    if read:
                        notices.say(f"the job has been recovered; following its new pods ({status.pods[0].name})")
                    read.add((attempt.pin.uid, attempt.pin.job_id))
                    _read_attempt(attempt, request, emit)
                elif not last_look and not status.finished:
                    self._subject.once.say(f"waiting for the job to start. {status.message}")
            except LastResort:
                return ClusterPods(attempt).logs(request, emit)  # It has no table, and offers the containers' logs.
            except (NotFoundError, TransientError):
                # Before the first pods, only wait if this cluster is known to be the job's.
                if not read and (last_look or not self._subject.pin.namespace):
                    raise
            if last_look:
                if not read:
                    raise NotFoundError("its pods hold no log")
                return None
            request.over.wait(3)
            scope.check()

    def cancel(self, keep_log: Callable[[], None]) -> None:
        raise CannotAskError("only the server can cancel a managed job; stopped here, it could be recovered")

    def survivors(self) -> list[str]:
        raise CannotAskError("only the server knows when a managed job has stopped")

    def _cluster(self) -> Cluster:
        subject, pin = self._subject, self._subject.pin
        earliest = (pin.submitted_at or pin.launched_after or 0) - rows.CLOCK_SKEW

        latest = self._server.disowned_at or math.inf

        def wanted(pod: Json) -> bool:
            named = pin.task in (None, pods.annotations_of(pod).get("skypilot-managed-job-name"))
            return managed_id_of(pod) == pin.job_id and named and earliest <= pods.created(pod) < latest

        widen = not (subject.where.namespace or pin.namespace)
        search = resolver.Search(subject.api, subject.namespace, widen, wanted, subject.patience)
        for clusters in search.rounds():
            if len(clusters) > 1:
                choices = [f"{each.label} -n {each.namespace}  (user {each.user})" for each in clusters]
                raise AmbiguousTargetError(
                    f"{len(clusters)} clusters run a managed job {pin.job_id}; ask for one of:", choices
                )
            for cluster in clusters:
                if cluster.namespace != subject.namespace:
                    subject.once.say(f"found the job in namespace {cluster.namespace!r}, not in {subject.namespace!r}")
                subject.locate(cluster.namespace)
                return cluster
        raise search.failure(f"managed job {pin.job_id}")

    def _attempt(self, cluster: Cluster) -> Subject:
        pin = Pin(
            kind=SKYPILOT,
            cluster=cluster.name,
            namespace=cluster.namespace,
            label=cluster.label,
            uid=pods.uid(cluster.members[0]),
        )
        return self._subject.part(pin)


def _read_attempt(attempt: Subject, request: LogRequest, emit: Emit) -> None:
    """Read one attempt's log. Its own end is watched, since the controller deletes the pods soon after."""
    source, over = ClusterPods(attempt), threading.Event()

    def await_end() -> None:
        while not request.over.is_set():
            with contextlib.suppress(CannotAskError):
                try:
                    if source.status().finished or any(
                        each.finished or request.over.is_set() for each in source.watch()
                    ):
                        break
                except NotFoundError:
                    break
            scope.sleep(1)
        over.set()

    with scope.Threads() as threads:
        if request.follow:
            threads.start(await_end)
        retry.call(
            lambda: source.logs(replace(request, over=over), emit), retry.FOLLOWER if request.follow else retry.ONCE
        )
