"""Reading all the containers of a selection: one after another, or side by side as they appear."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable

from ...model import Emit, Gap, Json, Origin, times
from ...model.errors import CannotAskError, NotFoundError, RejectedError, UsageError
from ...streams import notices, retry, scope
from .. import pods
from ..api import Api
from .container import ContainerLog, has_log
from .cursor import KubeletError
from .options import LogOptions
from .selection import Labelled, Selection, containers

_POD_RUNNING_TIMEOUT = 20.0
_SHORTEST_POLL, _LONGEST_POLL = 1.0, 5.0


class Session:
    """`over`, where given, is what ends a follow: the caller knows the job, and pods may come and go until then."""

    def __init__(
        self,
        api: Api,
        selection: Selection,
        options: LogOptions,
        emit: Emit,
        *,
        node_of: Callable[[Json], str | None] = lambda pod: None,
        over: threading.Event | None = None,
    ) -> None:
        self._api, self._selection, self._options, self._emit = api, selection, options, emit
        self._node_of, self._over = node_of, over
        self._logs: dict[tuple[str, str], ContainerLog] = {}
        self._once = notices.Once()

    def run(self) -> None:
        following = self._options.follow and not self._options.previous
        if not self._await_first_pod(following):
            return
        if following:
            self._follow()
        for log in self._logs.values():
            if not log.done and (log.has_run or not (following or self._over)):
                self._guard(log, log.read)

    def _await_first_pod(self, following: bool) -> bool:
        self._discover(retry.PLAIN, self._options)
        if self._logs or self._over:
            return True
        by_label = isinstance(self._selection, Labelled)
        timeout = self._options.pod_running_timeout or _POD_RUNNING_TIMEOUT
        deadline = time.monotonic() + (timeout if following or not by_label else 0)
        while not self._logs and time.monotonic() < deadline:
            self._once.say(f"no pod yet; waiting up to {times.age(timeout)} (--pod-running-timeout)")
            scope.sleep(_SHORTEST_POLL / 2)
            self._discover(retry.PLAIN, self._options.without_tail())
        if not self._logs and not by_label:
            raise NotFoundError(f"no pod appeared within {times.age(timeout)}; raise --pod-running-timeout")
        if not self._logs:
            notices.say("no pods match the selector")
        return bool(self._logs)

    def _discover(self, budget: retry.Budget, options: LogOptions) -> bool:
        """Add the containers not seen before, and return whether there were any."""
        before = len(self._logs)
        for pod in self._selection.pods(budget):
            for container in containers(pod, options, self._once):
                if (key := (pods.uid(pod), container)) not in self._logs:
                    origin = Origin(pods.name(pod), container, self._node_of(pod), uid=pods.uid(pod))
                    self._logs[key] = ContainerLog(self._api, pod, origin, options, self._emit)
                self._logs[key].has_run |= has_log(pod, container)
                self._logs[key].node_is_silent = pods.node_is_silent(pod)
        return len(self._logs) > before

    def _follow(self) -> None:
        limit = self._options.max_log_requests
        if limit and len(self._logs) > limit:
            raise UsageError(
                f"that is {len(self._logs)} logs to follow, and the limit is {limit}; raise --max-log-requests"
            )
        with scope.Threads() as threads:
            threads.start(self._supervise)
            while not threads.wait(0.1) and not self._time_is_up():
                pass
        if self._time_is_up():
            self._discover(retry.PLAIN, self._options.without_tail())

    def _supervise(self) -> None:
        limit, poll = self._options.max_log_requests, _SHORTEST_POLL
        followed: set[ContainerLog] = set()
        with scope.Threads() as threads:
            while True:
                for log in [log for log in self._logs.values() if log not in followed]:
                    if limit and sum(not each.done for each in followed) >= limit:
                        self._once.say(f"more than {limit} logs; the rest wait their turn. Raise --max-log-requests")
                        break
                    followed.add(log)
                    threads.start(functools.partial(self._guard, log, log.follow))
                idle = threads.wait(poll) and len(followed) == len(self._logs)
                satisfied = all(log.reached_its_limit for log in followed)
                last_look = idle and not self._over and (satisfied or not self._selection.expects_more(retry.FOLLOWER))
                if self._discover(retry.FOLLOWER, self._options.without_tail()):
                    poll = _SHORTEST_POLL
                    continue
                if last_look:
                    return
                scope.sleep(poll if idle else 0)
                poll = min(poll + 0.5, _LONGEST_POLL)

    def _time_is_up(self) -> bool:
        until = self._options.until
        past_until = until is not None and time.time() + self._api.clock_ahead > until / times.NANOSECONDS + 1
        return past_until or bool(self._over and self._over.is_set())

    def _guard(self, log: ContainerLog, read: Callable[[], None]) -> None:
        try:
            read()
        except CannotAskError as error:
            # One dead replica must not hide the rest of a job's log.
            its_own_fault = isinstance(error, KubeletError | RejectedError) or log.node_is_silent
            if not self._options.ignore_errors and not (self._over and its_own_fault and len(self._logs) > 1):
                raise
            log.done = True
            self._emit(Gap(str(error), log.origin.pod, log.origin.container))
