"""The source that asks the pods of a managed job's current attempt."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...model import JobStatus, State
from ...model.answers import Absence, Absent, Answer, Facts, Found, Quality, Unreachable, is_absent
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
        seen = found.reading if isinstance(found, Found) else None
        # The pods have one task's log, and the server has those of the earlier ones too.
        has_several_tasks = attempts.view_of(query).tasks > 1
        lacks_a_task = has_several_tasks and attempts.has_earlier_log(query, seen)
        best = Quality.INCOMPLETE if lacks_a_task else Quality.EXACT
        if isinstance(found, Absent) and request.is_following and query.identity.namespace:
            # It has had pods here, so more will come.
            return Found(AttemptLogs(query, request, None), best)
        if not isinstance(found, Found):
            return found
        log = log_of(attempts.query_for(query, found.reading.cluster, seen), found, request)
        if lacks_a_task and is_absent(log, Absence.NOT_YET):
            return found.giving(AttemptLogs(query, request, seen), best)
        if not isinstance(log, Found):
            return log
        return log.giving(AttemptLogs(query, request, seen), min(log.quality, best))

    def cancel(self, query: Query) -> Answer[JobStatus | None]:
        return Unreachable("only the server can cancel a managed job; stopped here, it may recover")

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
