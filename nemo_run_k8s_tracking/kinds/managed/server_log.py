"""A managed job's log from the server, task by task.

Asked for the whole job, the server gives the current task's log while the job runs, and every task's once it has
ended, so no count of lines would hold across both. Asked for one task, it gives that task's log while it runs, and
again when the *whole job* has ended; in between it only waits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...model import Emit, Json
from ...model.answers import Absent, Found, error_from
from ...skyserver.client import Server
from ...skyserver.process import IsLate
from ..query import LogRequest
from ..skypilot import rows
from ..skypilot.logs import server_log
from ..skypilot.logs.server_log import Progress, ServerLog
from . import state


def fetch_log(
    server: Server, task: Json, task_count: int, follow: bool, tail: int | None, is_late: IsLate
) -> Iterator[bytes]:
    task_id = task["task_id"] if task_count > 1 else None
    return server.stream("managed_logs", is_late, job_id=task["job_id"], follow=follow, tail=tail, task=task_id)


@dataclass(frozen=True)
class TaskLogs:
    server: Server
    find_tasks: Callable[[], Found[list[Json]] | Absent]
    request: LogRequest

    def read(self, emit: Emit) -> None:
        tasks = self.tasks()
        logs = []
        for index, task in enumerate(tasks):
            is_in_a_group = task.get("is_primary_in_job_group") is not None and len(tasks) > 1
            log = ServerLog(
                functools.partial(fetch_log, self.server, task, len(tasks)),
                self.request,
                emit,
                nodes=rows.node_count(task.get("resources")),
                addresses=task.get("internal_external_ips"),
                progress=_TaskProgress(self, index, task.get("task_name") if is_in_a_group else None),
            )
            logs.append(log)
        server_log.read_all(logs, self.request, emit)

    def tasks(self) -> list[Json]:
        found = self.find_tasks()
        if not isinstance(found, Found):
            raise error_from(found)
        return found.reading


class _TaskProgress(Progress):
    def __init__(self, job: TaskLogs, index: int, name: str | None) -> None:
        self.name = name
        self._job = job
        self._index = index

    def attempt(self) -> int:
        return state.recoveries(self._task())

    def is_live(self) -> bool:
        return bool(self._task()["status"] == "RUNNING")

    def has_ended(self) -> bool:
        return state.has_ended(self._task())

    def is_served(self) -> bool:
        return self.is_live() or (self._has_started() and self._job_has_ended())

    def why_missing(self) -> str | None:
        if not self._has_started():
            return None
        name = self._task().get("task_name")
        if self._job_has_ended():
            return f"SkyPilot's server has not kept the log of task {name}, or not yet; its end may be missing"
        return f"SkyPilot's server gives the log of task {name} only while that runs, and once the job has ended"

    def _task(self) -> Json:
        return self._job.tasks()[self._index]

    def _has_started(self) -> bool:
        return bool(self._task().get("start_at"))

    def _job_has_ended(self) -> bool:
        return all(map(state.has_ended, self._job.tasks()))
