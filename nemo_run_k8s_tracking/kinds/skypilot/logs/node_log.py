"""Reading one pod's log files through any number of connections: the loop around `node_steps`."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from ....kube import pods
from ....kube.api import Api, path
from ....model import Emit, Json
from ....model.errors import NotFoundError, TransientError
from ....streams import retry, scope
from ....streams.cutting import LineCutter
from .. import remote
from ..cluster import is_running
from . import node_steps
from .node_steps import Position

_TRIES_AFTER_THE_END = 4


@dataclass(frozen=True)
class Files:
    """Which of a job's files to read, and how much.

    `settle` is how long they must be quiet at the end, and `pause` the time between two looks.
    """

    job_id: int | None
    log_dir: str | None
    combined: bool = False
    tail: int | None = None
    tail_bytes: int | None = None
    settle: float = 0
    pause: float = 0.05

    def request(self, position: Position, follow: bool) -> Json:
        place = {"job_id": self.job_id, "log_dir": self.log_dir, "combined": self.combined}
        start = node_steps.request_from(position, self.tail, self.tail_bytes)
        return {**place, **start, "settle": self.settle, "pause": self.pause, "follow": follow}


class NodeLog:
    def __init__(self, api: Api, pod: Json, files: Files, position: Position, emit: Emit) -> None:
        self.position = position
        self.reached_the_end = False
        self._api = api
        self._pod = pod
        self._files = files
        self._cutter = LineCutter(emit)
        self._has_connected = False
        self._failures = 0  # in a row, since the job's end

    def read(self, over: threading.Event | None = None) -> None:
        """Read to the end; with `over`, follow until that is set.

        It also returns if the pod goes first.
        """
        budget = retry.SUPERVISED if over else retry.PLAIN
        try:
            while not retry.call(lambda: self._connect(over), budget):
                scope.sleep(0.05)
            self.reached_the_end = True
        except (NotFoundError, remote.NoPythonError):
            pass
        self._cutter.flush()

    def _connect(self, over: threading.Event | None) -> bool:
        """Return whether the end was reached. Raises TransientError only if nothing came."""

        def is_over() -> bool:
            return over is None or over.is_set()

        was_over = is_over()
        self._check_pod(was_over)
        request = self._files.request(self.position, follow=not was_over)
        progressed = False
        try:
            for message, payload in remote.messages(
                self._api, self._pod, "files.send", request, is_over
            ):
                progressed = progressed or "opened" not in message
                self.position, items = node_steps.advance(self.position, message, payload)
                for item in items:
                    self._cutter.add(item)
                if "caught_up" in message:
                    self._cutter.show_progress_bar()
        except TransientError:
            if progressed:
                self._failures = 0
                return False
            if was_over:
                self._failures += 1
            raise
        return True

    def _check_pod(self, is_over: bool) -> None:
        """Raise NotFoundError if nothing more can be had from the pod."""
        if self._has_connected:
            self._pod = self._api.get(
                path("pods", self._pod["metadata"]["namespace"], pods.name(self._pod)), retry.ONCE
            )
        self._has_connected = True
        is_another = pods.uid(self._pod) != self.position.pod.uid
        is_lost = is_over and self._failures > 0 and pods.node_is_silent(self._pod)
        is_stuck = self._failures >= _TRIES_AFTER_THE_END and pods.terminating(self._pod)
        if is_another or is_lost or is_stuck or not is_running(self._pod):
            raise NotFoundError(f"pod {pods.name(self._pod)} is gone")
