"""Reading one container's log exactly, through dropped connections and restarts."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Sequence

from ...model import Chunk, Emit, Gap, Json, Origin
from ...model.errors import CannotAskError, NotFoundError, RejectedError, SilenceError, TransientError
from ...streams import notices, retry, scope
from .. import events, pods
from ..api import READ_SECONDS, Api, Response, path
from .cursor import Cursor, KubeletError, Piece, PlaceLost
from .options import Filter, LogOptions
from .request import open_log

# A stalled stream looks like a quiet one, so both are reopened: soon after output, and rarely in a long silence.
_SHORTEST_SILENCE, _LONGEST_SILENCE = 4.0, 30.0
_LONGEST_POLL = 3.0
_KUBELET_ERRORS_TOLERATED = 4
_READINGS_OF_A_GROWING_LINE = 4


def has_log(pod: Json, container: str) -> bool:
    status = pods.container_status(pod, container)
    return bool({"running", "terminated"} & {*status.get("state", {}), *status.get("lastState", {})})


class _PodGone(Exception):
    """Nothing more can be read: the pod is deleted or replaced, or its container removed."""


class ContainerLog:
    def __init__(self, api: Api, pod: Json, origin: Origin, options: LogOptions, emit: Emit) -> None:
        self.done = self.node_is_silent = False
        self.has_run = has_log(pod, origin.container or "")
        self.origin, self._api, self._options, self._emit = origin, api, options, emit
        self._namespace, self._name = pod["metadata"]["namespace"], pods.name(pod)
        self._container = origin.container or ""
        self._who = f"pod {self._name}, container {self._container}"
        self._cursor, self._filter, self._once = Cursor(), Filter(options), notices.Once()
        self._began = time.monotonic()
        self._restarts = pods.container_status(pod, self._container).get("restartCount", 0)
        # What a container writes after we began is new, and no tail applies to it.
        self._tail = options.tail if self.has_run else None
        self._budget, self._silence = retry.PLAIN, _SHORTEST_SILENCE
        self._pieces_seen = self._kubelet_errors = 0
        self._last_gap: Gap | None = None

    @property
    def reached_its_limit(self) -> bool:
        return self._filter.done

    def read(self) -> None:
        """Pass on what the log holds now, from where this object has got to."""
        self._budget = retry.PLAIN
        with self._outliving_the_pod():
            if self._options.previous:
                self._read_file(previous=True)
            else:
                self._drain()
        self.done = True

    def follow(self) -> None:
        """Pass on the log until the container has ended for good."""
        self._budget = retry.ONCE  # Every retry is a whole step, which checks that the pod is still the same.
        pause = 0.1
        with self._outliving_the_pod():
            while not self.done and not self._filter.done:
                before, began = self._pieces_seen, time.monotonic()
                retry.call(self._step, retry.FOLLOWER)
                # Time with no connection is when lines are lost, so only steps that return at once are spaced out.
                eventful = self._pieces_seen > before or time.monotonic() - began > 1
                pause = 0.02 if eventful else min(max(pause * 2, 0.2), _LONGEST_POLL)
                scope.sleep(0 if self.done else pause)
        self.done = True

    def _pod(self) -> Json:
        try:
            pod = self._api.get(path("pods", self._namespace, self._name), self._budget)
        except NotFoundError:
            raise _PodGone from None
        if pods.uid(pod) != self.origin.uid:
            raise _PodGone
        return pod

    def _step(self) -> None:
        # The pod is read first: only a response that began after the container stopped is known to be whole.
        pod = self._pod()
        over, status = pods.has_ended(pod), pods.container_status(pod, self._container)
        self.has_run |= has_log(pod, self._container)
        if not self.has_run:
            self._await_start(pod, over)
            return
        state = status.get("state", {})
        ended, running = state.get("terminated"), "running" in state and not over
        last_run = over or bool(ended and not pods.will_restart(pod, self._container, ended))
        try:
            if self._tail is not None:
                self._drain()  # This fixes the starting place. A tail asked for again after a cut would move it.
                self._look_behind()
            if status.get("restartCount", 0) > self._restarts:
                self._cross_restart(status["restartCount"], runs_kept=1 if "waiting" in state else 2)
            before = self._pieces_seen
            if running:
                self._stream()
            else:
                self._drain()
                # A proxy may wind up a cut cleanly, so the end is where another reading brings nothing new.
                if self._pieces_seen == before:
                    self._cursor.may_skip, self.done = True, last_run
            self._kubelet_errors = 0
        except (KubeletError, RejectedError):
            # The kubelet says these for a moment around a restart, and for good once it has removed a container.
            if (pods.terminating(pod) or (over and self._cursor.stamp)) and not running:
                raise _PodGone from None
            self._kubelet_errors += not (self._cursor.may_skip and not running and not last_run)
            if self._kubelet_errors > _KUBELET_ERRORS_TOLERATED:
                raise

    def _await_start(self, pod: Json, over: bool) -> None:
        if over:
            notices.say(f"{self._who} never started")
            self.done = True
            return
        waiting = pods.wait(pod, self._container)
        why = events.explain_wait(self._api, pod, waiting).message if waiting else "It has not started."
        timeout = self._options.pod_running_timeout
        if timeout is not None and time.monotonic() - self._began > timeout:
            raise CannotAskError(f"{self._who} did not start within --pod-running-timeout. {why}")
        self._once.say(f"waiting for {self._who}. {why}")

    def _look_behind(self) -> None:
        if since := self._cursor.since_time:
            with contextlib.suppress(CannotAskError, NotFoundError), contextlib.closing(self._open(since)) as response:
                self._cursor.look_behind(response.chunks())

    def _stream(self) -> None:
        try:
            self._request(follow=True)
        except PlaceLost:
            self._find_place()

    def _drain(self) -> None:
        while True:
            with contextlib.suppress(PlaceLost):
                self._read_file()
                if self._cursor.in_step or self._cursor.may_skip or self._filter.done:
                    return
            self._find_place()

    def _cross_restart(self, restarts: int, runs_kept: int) -> None:
        if restarts - self._restarts + 1 - self._cursor.may_skip > runs_kept:
            self._gap("it restarted unseen, and the node has dropped the log of an earlier run")
        self._finish_previous_run()
        notices.say(f"{self._who} restarted (restart {restarts})")
        self._restarts = restarts

    def _find_place(self) -> None:
        """The current file lacks our place. The pod's status lags, so ask the kubelet whether that is a restart."""
        if not self._finish_previous_run():
            self._give_up_place()

    def _finish_previous_run(self) -> bool:
        """Pass on the rest of the run before this one, and return whether our place was there."""
        try:
            self._read_file(previous=True)
        except PlaceLost:
            self._give_up_place()
            return self._finish_previous_run()
        except (KubeletError, RejectedError):  # There is none, or none any more.
            return False
        self._cursor.may_skip |= self._cursor.in_step
        return self._cursor.in_step

    def _give_up_place(self) -> None:
        self._gap("its log was rotated around a reconnect, and only the newest file is served")
        self._cursor.may_skip, self._tail = True, None

    def _read_file(self, previous: bool = False) -> None:
        ends: list[tuple[int, bytes]] = []
        while not self._filter.done:
            if retry.call(lambda: self._request(previous=previous), self._budget):
                end = (self._pieces_seen, self._cursor.unfinished)
                ends = [each for each in ends if each[0] == self._pieces_seen]
                # An end in mid-line may be a cut that a proxy has wound up cleanly. Reading again tells.
                if not self._cursor.unfinished or end in ends or len(ends) >= _READINGS_OF_A_GROWING_LINE:
                    self._deliver(self._cursor.flush())
                    break
                ends.append(end)
        self._tail = None

    def _request(self, follow: bool = False, previous: bool = False) -> bool:
        """Read one response, and return whether it ended cleanly. Raises TransientError only if it gave nothing."""
        options, cursor, before = self._options, self._cursor, self._pieces_seen
        resume_at = cursor.since_time
        arguments: dict[str, object] = {"follow": follow, "previous": previous}
        if not resume_at:
            # For a tail of 0, one line is read and not shown, to have a place to resume from.
            arguments["tail_lines"] = None if self._tail is None else max(self._tail, 1)
            arguments["since_seconds"] = options.since and max(1, round(options.since + time.monotonic() - self._began))
        try:
            response = self._open(resume_at or options.since_time, **arguments)
        except NotFoundError as error:
            self._pod()
            raise KubeletError(str(error)) from None  # The pod is there, so it is its node that is missing.
        cursor.rewind()
        try:
            with contextlib.closing(response):
                for data in response.chunks(self._silence if follow else READ_SECONDS):
                    self._deliver(cursor.feed(data, live=follow and not options.grep))
                    if self._filter.done:
                        return False
        except TransientError as error:
            if self._pieces_seen > before:
                self._silence = _SHORTEST_SILENCE
            elif follow and isinstance(error, SilenceError):
                self._silence = min(self._silence * 2, _LONGEST_SILENCE)
            else:
                raise
            return False
        cursor.check()
        return True

    def _open(self, since_time: str | None, **arguments: object) -> Response:
        arguments["insecure_skip_tls_verify_backend"] = self._options.insecure_skip_tls_verify_backend
        arguments |= {"container": self._container, "timestamps": True}
        return open_log(self._api, self._namespace, self._name, since_time, arguments)

    def _deliver(self, pieces: Sequence[Piece]) -> None:
        self._pieces_seen += len(pieces)
        if pieces and self._tail != 0:
            data, stamps = self._filter.apply(pieces)
            self._emit(Chunk(self.origin, data, stamps=stamps))

    def _gap(self, why: str) -> None:
        after = f" after {self._cursor.stamp}" if self._cursor.stamp else ""
        gap = Gap(f"lines of {self._who}{after} may be missing: {why}", self._name, self._container)
        if gap != self._last_gap:
            self._emit(gap)
        self._last_gap = gap

    @contextlib.contextmanager
    def _outliving_the_pod(self) -> Iterator[None]:
        try:
            yield
        except _PodGone:
            if self.has_run and not self._cursor.may_skip:
                with contextlib.suppress(PlaceLost):
                    self._deliver(self._cursor.flush())
                self._gap("the pod was deleted, or its log removed, before the end was seen")
        except PlaceLost:
            self._gap("the container restarted while its previous log was being read")
        except KubeletError as error:
            raise KubeletError(f"the log of {self._who} is unavailable: {error}") from None
