"""Finding an experiment, and asking about all its tasks."""

from __future__ import annotations

import os
from typing import Any

from .. import targets
from ..kinds.query import Access
from ..model import Diagnosis, Emit, ExperimentStatus, State, times
from ..model.errors import WaitTimeoutError
from ..streams import scope
from ..streams.channel import LogStream
from ..tracking import activity
from ..tracking import wait as waiting
from ..tracking.cancel import TIMEOUT_SECONDS
from ..tracking.experiment import cancel, explaining, logs
from ..tracking.experiment.following import Follower
from ..tracking.experiment.tracker import ExperimentTracker
from ..tracking.tracker import Tracker
from .log_options import log_request

# Making sure of ends that have been seen already takes a moment, which even no timeout allows.
_SETTLING_SECONDS = 60.0


class Experiment:
    """All the tasks of one NeMo Run experiment, those that are not submitted yet too.

    Get one from `find_experiment`. Threads can share it.
    """

    def __init__(self, tracker: ExperimentTracker) -> None:
        self._tracker = tracker

    def __repr__(self) -> str:
        return f"<Experiment: {self._tracker.roster.id}>"

    def status(self) -> ExperimentStatus:
        """Ask for the state now. A task that cannot be asked about is UNKNOWN.

        Raises CannotAskError or NotFoundError if that goes for every submitted task.
        """
        return explaining.status(self._tracker)

    def diagnose(self) -> Diagnosis:
        """Say why the task that failed first did. The `category` is None if none has."""
        return explaining.diagnose(self._tracker)

    def logs(self, **options: Any) -> LogStream:
        """Return the tasks' logs; each line has its `task`. The keywords are those of `Job.logs`.

        With `follow` it takes up later tasks as they start, and ends when all have ended.
        """
        request = log_request(**options)

        def produce(emit: Emit) -> None:
            logs.read(self._tracker, request, emit)

        return LogStream(produce)

    def wait(
        self, timeout: times.Duration | None = None, *, fail_fast: bool = False
    ) -> ExperimentStatus:
        """Block until every task has ended, is gone or will never start. Raises WaitTimeoutError.

        With `fail_fast` it returns once one has failed, though the whole may then still run.
        """
        seconds = None if timeout is None else times.parse_duration(timeout, "--timeout")
        return wait(self._tracker, seconds, fail_fast)

    def cancel(
        self, *, wait: bool = False, timeout: times.Duration = TIMEOUT_SECONDS
    ) -> ExperimentStatus:
        """Stop every task, and keep the launcher from starting another.

        Raises CannotAskError, naming them, if some may go on. `wait` is as for `Job.cancel`.
        """
        return cancel.cancel(self._tracker, wait, times.parse_duration(timeout, "--timeout"))


def find_experiment(
    target: str,
    *,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> Experiment:
    """Return the experiment with that id or folder, or the latest of that title.

    Raises NotFoundError, AmbiguousTargetError, UsageError or CannotAskError.
    """
    return Experiment(targets.find_experiment(target, Access(namespace, context, kubeconfig)))


def wait(
    experiment: ExperimentTracker,
    seconds: float | None,
    fail_fast: bool,
    show: waiting.Show = lambda status: None,
    stall_seconds: float | None = None,
) -> ExperimentStatus:
    """Raises WaitTimeoutError; with `stall_seconds`, also StalledError."""
    latest, _ = experiment.read()

    def is_enough(whole: ExperimentStatus) -> bool:
        has_a_failure = any(task.state is State.FAILED for task in whole.tasks)
        return whole.finished or (fail_fast and has_a_failure)

    def follow() -> ExperimentStatus:
        nonlocal latest
        with scope.Threads() as threads:

            def watch_for_a_stall(name: str, tracker: Tracker) -> None:
                if stall_seconds:
                    threads.start(lambda: waiting.raise_on_stall(tracker, stall_seconds))

            is_due = activity.is_active if stall_seconds else lambda status: False
            for latest in Follower(experiment, threads, watch_for_a_stall, is_due).readings():
                show(latest)
                if is_enough(latest):
                    break
        return latest

    def late() -> WaitTimeoutError:
        after = times.age(seconds or 0)
        return WaitTimeoutError(
            f"{experiment} has not finished after {after}. {latest.message}", latest
        )

    limit = seconds if seconds is None or not is_enough(latest) else seconds + _SETTLING_SECONDS
    return explaining.with_cause(scope.within(limit, follow, late), experiment.roster.tasks())
