"""A managed job as the server's controller knows it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from ...model import Emit, JobStatus, Json, Pin, State
from ...model.errors import NotFoundError
from ..base import MANAGED, SERVER, LogRequest, Subject
from ..server.client import Server
from ..server.log import ServerLog
from ..server.recent import Recent
from ..skypilot import rows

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
    name = task["status"]
    job_state, reason, message = _STATES.get(name) or rows.unknown_state(name, bool(task.get("end_at")))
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
    """A server that has lost its state gives the same ids out again.

    `submitted_at` is set when the controller takes the job up, and set anew if it restarts while the job waits.
    """
    submitted, of_experiment = task.get("submitted_at"), task.get("of_experiment")
    if pin.submitted_at is not None and submitted is not None and abs(submitted - pin.submitted_at) < 0.001:
        return True
    if pin.task not in (None, task.get("job_name")) or of_experiment is False:
        return False
    earliest = pin.submitted_at or (pin.launched_after or 0) - rows.CLOCK_SKEW
    return (of_experiment or pin.submitted_at is None) and (submitted is None or submitted >= earliest)


class ManagedServer:
    name = SERVER
    poll_seconds = 10.0  # The server starts a process for each question.

    def __init__(self, subject: Subject) -> None:
        # Set when the job's own server no longer has it: pods made after that time are another job's.
        self.disowned_at: float | None = None
        self._subject = subject
        self._server = Server.at(subject.pin.endpoint)
        self._recent = Recent[list[Json]]()

    @property
    def is_configured(self) -> bool:
        return self._server.is_configured

    def status(self) -> JobStatus:
        return status_of(self._tasks())

    def watch(self) -> Iterator[JobStatus]:
        return iter(())

    def logs(self, request: LogRequest, emit: Emit) -> None:
        def fetch(follow: bool, is_late: Callable[[float], bool]) -> Iterator[bytes]:
            return self._server.stream("managed_logs", is_late, job_id=self._subject.pin.job_id, follow=follow)

        def attempt() -> int:
            return sum(task.get("recovery_count") or 0 for task in self._recent_tasks())

        nodes = rows.node_count(self._recent_tasks()[0].get("resources"))
        ServerLog(fetch, nodes, request, emit, attempt).run()

    def cancel(self, keep_log: Callable[[], None]) -> None:
        self._recent_tasks()
        self._server.call("managed_cancel", job_id=self._subject.pin.job_id)

    def survivors(self) -> list[str]:
        # The controller takes the cluster down before it reports CANCELLED.
        return [] if self.status().finished else ["its cluster, which SkyPilot is taking down"]

    def _recent_tasks(self) -> list[Json]:
        return self._recent.get() or self._tasks()

    def _tasks(self) -> list[Json]:
        pin = self._subject.pin
        tasks: list[Json] = self._server.call("managed", job_id=pin.job_id, experiment=pin.experiment)
        first = min(tasks, key=lambda task: task.get("task_id") or 0, default=None)
        if first is None or not is_pinned(first, pin):
            if pin.endpoint in (None, self._server.address):
                self.disowned_at = (first and first.get("submitted_at")) or math.inf
            what = "another job under the id" if first else "no managed job"
            raise NotFoundError(f"{self._server} has {what} {pin.job_id}; check `sky api info`")
        settled = first.get("submitted_at") if first.get("start_at") or first.get("end_at") else None
        self._subject.learn(submitted_at=settled, task=first.get("job_name"), endpoint=self._server.address)
        self._subject.verified, self.disowned_at = True, None
        self._recent.keep(tasks)
        return tasks
