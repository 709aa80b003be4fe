"""A managed job as the pods of its current attempt show it."""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TypeVar

from ...kube import pods
from ...model import Emit, Gap, JobStatus, Json, Pin, State
from ...model.errors import AmbiguousTargetError, CannotAskError, NotFoundError, TransientError
from ...streams import notices, retry, scope
from ..base import KUBERNETES, SKYPILOT, LastResort, LogRequest, Subject
from ..skypilot import resolver, rows, state
from ..skypilot.cluster import Cluster, managed_id_of
from ..skypilot.source import ClusterPods
from .server import ManagedServer

T = TypeVar("T")

_LONGEST_TIME_BETWEEN_ATTEMPTS = 600.0


class ManagedPods:
    name = KUBERNETES
    poll_seconds = 5.0

    def __init__(self, subject: Subject, server: ManagedServer) -> None:
        self._subject, self._server = subject, server
        self._pods_seen_at = time.monotonic()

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
                # With no server to come back and tell, a wait would never end.
                overdue = time.monotonic() - self._pods_seen_at > _LONGEST_TIME_BETWEEN_ATTEMPTS
                failure = CannotAskError if overdue and not self._server.is_configured else TransientError
                raise failure(f"{error}. It may be between two attempts, which only the server knows") from None
            # No pods where it ran, and no controller to make new ones.
            raise (self._subject.absent(str(error)) if self._subject.pin.server else error) from None

    def watch(self) -> Iterator[JobStatus]:
        return iter(())

    def logs(self, request: LogRequest, emit: Emit) -> None:
        try:
            self._read_attempts(request, emit, blind=False)
        except LastResort as poorer:
            raise LastResort(str(poorer), lambda: self._read_attempts(request, emit, blind=True)) from None

    def _read_attempts(self, request: LogRequest, emit: Emit, blind: bool) -> None:
        """With `blind`, an attempt whose table cannot be read gives its containers' logs."""
        read: set[tuple[str | None, int | None]] = set()
        while True:
            last_look = not request.follow or request.over.is_set()
            try:
                attempt = self._attempt(self._cluster())
                status = _settling(blind, ClusterPods(attempt).status)
            except (NotFoundError, TransientError) as error:
                # Before the first pods, only wait if this cluster is known to be the job's.
                if not read and (last_look or not self._subject.pin.namespace):
                    raise
                if last_look and isinstance(error, TransientError):
                    emit(Gap(f"the log of a later attempt may be missing: {error}"))
            else:
                has_log = attempt.pin.job_id is not None or status.state is State.RUNNING
                if has_log and (attempt.pin.uid, attempt.pin.job_id) not in read:
                    if read:
                        notices.say(f"the job has been recovered; following its new pods ({status.pods[0].name})")
                    read.add((attempt.pin.uid, attempt.pin.job_id))
                    _read_attempt(attempt, request, emit, blind)
                elif not last_look and not status.finished:
                    self._subject.once.say(f"waiting for the job to start. {status.message}")
            if last_look:
                if not read:
                    raise NotFoundError("its pods hold no log")
                return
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
        search = resolver.Search(subject.api, subject.namespace, widen, wanted, subject.budget)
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
                self._pods_seen_at = time.monotonic()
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


def _settling(blind: bool, question: Callable[[], T]) -> T:
    try:
        return question()
    except LastResort as poorer:
        if not blind:
            raise
        answer: T = poorer.answer()
        return answer


def _read_attempt(attempt: Subject, request: LogRequest, emit: Emit, blind: bool) -> None:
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

    def read() -> None:
        _settling(blind, lambda: source.logs(replace(request, over=over), emit))

    if not request.follow:
        return read()
    with scope.Threads() as threads:
        threads.start(await_end)
        try:
            return retry.call(read, retry.FOLLOWER)
        except NotFoundError as error:
            return emit(Gap(f"the log of one attempt may be missing: {error}"))
