"""An experiment's tasks, as its folder has them."""

from __future__ import annotations

import math
import threading
import time

from ..archive import launches
from ..archive.launches import Launcher
from ..kinds.query import Access
from ..model import JobStatus
from ..model.errors import CannotAskError, NotFoundError
from ..tracking.experiment.tracker import Tasks
from ..tracking.tracker import Tracker
from . import handles, unsubmitted
from .experiments import Experiment, Task
from .unsubmitted import Run

# Of a wait's time, reading the folder takes at most one part in so many.
_IDLE_RATIO = 10


class FolderRoster:
    """With `only`, it has just the task of that name."""

    is_complete = True

    def __init__(self, experiment: Experiment, access: Access, only: str | None = None) -> None:
        self.id = experiment.id
        self._experiment = experiment
        self._access = access
        self._only = only
        self._trackers: dict[str, Tracker] = {}
        self._latest: Tasks = {}
        self._fresh_until = -math.inf
        self._lock = threading.Lock()

    def tasks(self, may_be_stale: bool = False) -> Tasks:
        with self._lock:
            is_final = self._latest and len(self._latest) == len(self._trackers)
            began = time.monotonic()
            if not (is_final or (may_be_stale and began < self._fresh_until)):
                run = Run.read(self._experiment)
                if not run.tasks:
                    raise NotFoundError(f"experiment {self.id} has no tasks")
                wanted = [task for task in run.tasks if self._only in (None, task.name)]
                self._latest = {task.name: self._task(run, task) for task in wanted}
                self._fresh_until = began + _IDLE_RATIO * (time.monotonic() - began)
            return self._latest

    def call_off(self) -> bool:
        launcher = self._experiment.launcher
        if launcher is Launcher.ENDED:
            return True
        folder = self._experiment.folder
        try:
            launches.call_off(folder)
        except OSError as error:
            raise CannotAskError(
                f"cannot tell the launcher to stop, so nothing was cancelled: {error}"
            ) from None
        return launcher is Launcher.RUNNING

    def _task(self, run: Run, task: Task) -> Tracker | JobStatus:
        if task.name in self._trackers:
            return self._trackers[task.name]
        if not (task.kind and task.handle):
            return unsubmitted.status_of(run, task)
        tracker = handles.of_handle(task.handle, self._access, self._experiment, run.tasks)
        self._trackers[task.name] = tracker
        return tracker
