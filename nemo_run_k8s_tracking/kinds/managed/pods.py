"""The source that asks the pods of a managed job's current attempt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...model import JobStatus, State
from ...model.answers import Absent, Answer, Facts, Found, Quality, Unreachable
from ...streams import retry, scope
from ..protocols import KUBERNETES, Log, answering
from ..query import ListQuery, LogRequest, Query
from ..skypilot import listing, search
from ..skypilot.cluster import Cluster, managed_id_of
from ..skypilot.pods import log_of, state_of
from . import attempts, state
from .attempt_logs import AttemptLogs


class ManagedPods:
    name = KUBERNETES
    poll_seconds = 5.0
    best_log = Quality.EXACT

    @answering
    def read_state(self, query: Query) -> Answer[JobStatus]:
        known = query.identity
        found = attempts.find(query)
        if isinstance(found, Absent):
            return attempts.without_pods(query, found)
        if not isinstance(found, Found):
            return found
        attempt = state_of(query, found)
        if not isinstance(attempt, Found):
            return attempt
        is_the_only_task = bool(known.app_id) and query.verified
        status = state.from_attempt(attempt.reading, known.job_id or 0, is_the_only_task)
        has_later_tasks = found.reading.table.has_later_tasks
        if has_later_tasks is None:
            has_later_tasks = attempts.view_of(query).tasks > 1
        if status.state is State.SUCCEEDED and has_later_tasks:
            status = state.between_tasks(status)
        return attempt.giving(replace(status, submitted_at=known.submitted_at), attempt.quality)

    @answering
    def open_log(self, query: Query, request: LogRequest) -> Answer[Log]:
        found = attempts.find(query, for_log=True)
        if isinstance(found, Absent) and request.is_following and query.identity.namespace:
            return Found(AttemptLogs(query, request, None))  # It has had pods here, so more will come.
        if not isinstance(found, Found):
            return found
        seen = found.reading
        log = log_of(attempts.query_for(query, seen.cluster, seen), found, request)
        if not isinstance(log, Found):
            return log
        view = attempts.view_of(query)
        # The server has every task's log once the job has ended, and the pods only the last task's.
        quality = min(log.quality, Quality.INCOMPLETE) if view.has_ended and view.tasks > 1 else log.quality
        return log.giving(AttemptLogs(query, request, seen), quality)

    def cancel(self, query: Query) -> Answer[JobStatus | None]:
        return Unreachable("only the server can cancel a managed job; stopped here, it could be recovered")

    def survivors(self, query: Query) -> Answer[Sequence[str]]:
        return Unreachable("only the server knows when a managed job has stopped")

    @answering
    def list_jobs(self, query: ListQuery) -> Answer[Sequence[Found[JobStatus]]]:
        api = query.api

        def job_of(cluster: Cluster) -> Found[JobStatus]:
            job_id = cluster.managed_id or 0
            attempt = listing.jobs_of(api, cluster)[-1]
            status = state.from_attempt(attempt.reading, job_id, is_the_only_task=False)
            return Found(status, attempt.quality, Facts(state.identity_of(job_id)))

        listed = search.labelled_pods(api, query.namespace, retry.PLAIN, metadata_only=True)
        annotated = [pod for pod in listed if managed_id_of(pod) is not None]
        return Found(scope.parallel_map(job_of, search.fetch_all(api, annotated, retry.PLAIN)))
