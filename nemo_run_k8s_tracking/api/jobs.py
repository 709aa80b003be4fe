"""Finding jobs, and asking about one."""

from __future__ import annotations

import os
from collections.abc import Callable

from .. import targets
from ..kube import kubeconfig as kubeconfigs
from ..kube.api import Api
from ..model import JobStatus, times
from ..model.errors import UsageError, WaitTimeoutError
from ..sources import list_all
from ..sources.base import LogRequest, Where
from ..streams import scope
from ..streams.channel import LogStream
from ..tracking import cancel, logs
from ..tracking.tracker import Tracker


class Job:
    """One job, and never another that takes its name later. Get one from `find_job`. Threads can share it."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def __repr__(self) -> str:
        return f"<Job: {self._tracker}>"

    def status(self) -> JobStatus:
        """Ask for the state now. Raises CannotAskError or NotFoundError if no source can answer."""
        status = self._tracker.read()
        logs.keep_tail(self._tracker)
        return status

    def logs(self, *, follow: bool = False, tail: int | None = None, node: int | None = None) -> LogStream:
        """Return the log: each node's setup, then its run. `tail` counts lines for each node; `node` is a rank.

        With `follow` it waits for the start, outlasts outages, and ends when the job has ended and all is read.
        """
        request = log_request(follow, tail, node)
        return LogStream(lambda emit: logs.read(self._tracker, request, emit))

    def wait(self, timeout: times.Duration | None = None) -> JobStatus:
        """Block until the job has ended or is gone, through any outage. Raises WaitTimeoutError."""
        return wait(self._tracker, timeout)

    def cancel(self, *, wait: bool = False, timeout: times.Duration = cancel.TIMEOUT_SECONDS) -> JobStatus:
        """Stop this job and no other, leaving its cluster up. It does nothing to a job that has ended.

        With `wait` it returns once the job's processes are gone, or raises WaitTimeoutError naming those left.
        """
        return cancel.cancel(self._tracker, wait, times.parse_duration(timeout, "--timeout"))


def find_job(
    target: str,
    job_id: int | None = None,
    *,
    task: str | int | None = None,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> Job:
    """Return the job that `target` means, as `nemo-k8s` reads it. Without `job_id`, a cluster's latest job.

    Raises NotFoundError, AmbiguousTargetError, UsageError or CannotAskError.
    """
    return Job(targets.find(target, job_id, task, Where(namespace, context, kubeconfig)))


def list_jobs(
    *,
    all_namespaces: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> list[JobStatus]:
    """Return every SkyPilot and Kubeflow job, whoever launched it. A cluster that cannot be asked still has a row."""
    api = Api(kubeconfigs.load(kubeconfig, context))
    return list_all(api, None if all_namespaces else namespace or api.context.namespace)


def log_request(follow: bool, tail: int | None, node: int | None) -> LogRequest:
    if tail is not None and tail < -1:
        raise UsageError("--tail must be -1 (all lines) or more")
    if node is not None and node < 0:
        raise UsageError("--node takes a rank, which is 0 or more")
    return LogRequest(follow=follow, tail=None if tail == -1 else tail, node=node)


def wait(
    tracker: Tracker, timeout: times.Duration | None, show: Callable[[JobStatus], None] = lambda status: None
) -> JobStatus:
    seconds = None if timeout is None else times.parse_duration(timeout, "--timeout")

    def late() -> WaitTimeoutError:
        state = f"; it was last {tracker.last.state}" if tracker.last else ""
        return WaitTimeoutError(f"{tracker} has not finished after {times.age(seconds or 0)}{state}", tracker.last)

    last = tracker.last
    status = (
        last if last and last.confirmed and last.finished else scope.within(seconds, lambda: tracker.wait(show), late)
    )
    logs.keep_tail(tracker)
    return status
