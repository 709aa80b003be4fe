"""A managed job's log from the server, task by task.

Asked for the whole job, the server gives the current task's log while the job runs, and every
task's once it has ended, so no count of lines would hold across both. Asked for one task, it has
the log in one of three places, and where it has none it may wait for ever rather than say so:

    CLUSTER      while the job runs and the task's cluster is up
    DOWNLOAD     once the whole job has ended, if the controller has fetched the log by then
    CONTROLLER   the controller's own log, into which it copies each log that it fetches

The last is the only place for the earlier tasks of a pipeline that still runs.
"""

from __future__ import annotations

import enum
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from ...model import Json
from ...model.answers import Absent, Found, error_from
from ...model.errors import SilenceError, TransientError
from ...skyserver.client import RECENT_SECONDS, Server
from ...skyserver.process import IsLate
from ...streams import lines, scope
from ..skypilot import rows
from ..skypilot.logs import combined, server_log
from ..skypilot.logs.server_log import Attempt, Feed
from . import state

# The controller reports a success or a cancel first, and fetches the log afterwards.
_DOWNLOAD_SECONDS = 60.0
# The wait beside a follower asks more often than this, so the follower adds no load of its own.
_FOLLOWERS_MAX_AGE = 15.0

# Takes the age in seconds that the answer may have.
FindTasks = Callable[[float], Found[list[Json]] | Absent]


class Place(enum.Enum):
    CLUSTER = enum.auto()
    DOWNLOAD = enum.auto()
    CONTROLLER = enum.auto()


def place_of(tasks: Sequence[Json], index: int) -> Place | None:
    """Return where the server has that task's log now."""
    task = tasks[index]
    # The server goes by the first task that has not ended, whichever is asked for.
    current = next((each["status"] for each in tasks if not state.has_ended(each)), None)
    has_succeeded = task["status"] == "SUCCEEDED"
    if not task.get("submitted_at"):
        return None
    if current in (None, "CANCELLING"):
        # Until it is fetched anew, the download may be that of an attempt that failed.
        may_be_stale = has_succeeded and state.recoveries(task) and is_on_its_way(tasks, index)
        return Place.CONTROLLER if may_be_stale else Place.DOWNLOAD
    if state.is_group(tasks):  # Its clusters all stay up to the end.
        return Place.CLUSTER if current == "RUNNING" and task.get("start_at") else None
    if task["status"] == "RUNNING":
        return Place.CLUSTER
    return Place.CONTROLLER if has_succeeded else None


def is_on_its_way(tasks: Sequence[Json], index: int) -> bool:
    """Whether the task is over, and the controller may be about to fetch its log."""
    task = tasks[index]
    is_over = state.has_ended(task) or task["status"] == "CANCELLING"
    controller_is_done = task.get("schedule_state") in (None, "DONE")
    later = () if state.is_group(tasks) else tasks[index + 1 :]
    has_moved_on = any(each.get("submitted_at") for each in later)
    return bool(task.get("start_at")) and is_over and not controller_is_done and not has_moved_on


def copied_log(controller_log: Iterable[bytes], cluster: str) -> Iterator[bytes]:
    """Yield the log that the controller fetched from that cluster after its task had succeeded."""
    heading = f"Downloading logs on cluster {cluster} ".encode()
    is_announced = False
    has_begun = False
    for data in controller_log:
        for line in lines.split(data):
            if combined.parse(line):
                if has_begun:
                    yield line
            elif not is_announced:
                is_announced = heading in line
            elif b"== End of logs (ID: " in line:
                return
            elif combined.is_start(line):
                has_begun = True
                yield line
            elif has_begun and not combined.is_controllers_line(line):
                yield line
    if has_begun:
        raise TransientError("SkyPilot's controller is still copying the log")


class TaskFeed(Feed):
    def __init__(self, server: Server, find: FindTasks, tasks: Sequence[Json], index: int) -> None:
        self.nodes = rows.node_count(tasks[index].get("resources"))
        self.name = tasks[index].get("task_name") if state.is_group(tasks) else None
        self._server = server
        self._find = find
        self._index = index

    def fetch(self, follow: bool, tail: int | None, is_late: IsLate) -> Iterator[bytes]:
        if not follow:
            yield from self._fetch_what_there_is(tail, is_late)
        elif self._place(_FOLLOWERS_MAX_AGE) is Place.CLUSTER:
            yield from self._request(Place.CLUSTER, follow, tail, is_late)

    def attempt(self) -> Attempt:
        task = self._tasks(max_age=0)[self._index]
        return Attempt(state.recoveries(task), task.get("internal_external_ips") or ())

    def has_ended(self) -> bool:
        return state.has_ended(self._tasks(_FOLLOWERS_MAX_AGE)[self._index])

    def why_missing(self) -> str | None:
        tasks = self._tasks()
        task = tasks[self._index]
        if not task.get("start_at"):
            return None
        what = f"the log of task {task.get('task_name')}"
        if all(map(state.has_ended, tasks)):
            return f"SkyPilot's server has not kept {what}; what was unread of it is lost"
        return f"SkyPilot's server does not give {what} now; read it again when the job has ended"

    def _fetch_what_there_is(self, tail: int | None, is_late: IsLate) -> Iterator[bytes]:
        """Ask again if the log has moved meanwhile, or is about to arrive."""
        deadline = time.monotonic() + _DOWNLOAD_SECONDS
        while True:
            tasks = self._tasks()
            place = place_of(tasks, self._index)
            was_served = False
            for data in self._request_unless_moved(place, tail, is_late) if place else ():
                was_served = was_served or any(map(combined.is_of_a_job, lines.split(data)))
                yield data
            if was_served or time.monotonic() >= deadline:
                return
            if is_on_its_way(tasks, self._index):
                scope.sleep(server_log.PAUSE_SECONDS)
            elif place is None or self._place(max_age=0) is place:
                return

    def _request_unless_moved(
        self, place: Place, tail: int | None, is_late: IsLate
    ) -> Iterator[bytes]:
        def is_late_or_moved(quiet: float) -> bool:
            is_waiting = quiet > server_log.SILENCE_AFTER_THE_END and not has_begun
            return is_late(quiet) or (is_waiting and self._place() is not place)

        has_begun = False
        try:
            for data in self._request(place, False, tail, is_late_or_moved):
                has_begun = True
                yield data
        except SilenceError:
            if has_begun or self._place() is place:
                raise

    def _request(
        self, place: Place, follow: bool, tail: int | None, is_late: IsLate
    ) -> Iterator[bytes]:
        tasks = self._tasks()
        task = tasks[self._index]
        job_id = task["job_id"]
        if place is Place.CONTROLLER:
            response = self._server.stream("controller_logs", is_late, job_id=job_id)
            return copied_log(response, task["cluster"])
        task_id = task["task_id"] if len(tasks) > 1 else None
        return self._server.stream(
            "managed_logs", is_late, job_id=job_id, follow=follow, tail=tail, task=task_id
        )

    def _place(self, max_age: float = RECENT_SECONDS) -> Place | None:
        return place_of(self._tasks(max_age), self._index)

    def _tasks(self, max_age: float = RECENT_SECONDS) -> list[Json]:
        found = self._find(max_age)
        if not isinstance(found, Found):
            raise error_from(found)
        return found.reading
