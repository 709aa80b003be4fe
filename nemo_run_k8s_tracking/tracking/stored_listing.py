"""What a recorder and the record add to the list of jobs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..archive import jobs as stored_jobs
from ..kinds import registry
from ..kinds.query import ListQuery
from ..model import JobStatus, State
from ..model.answers import Found, Obstacle, is_unreachable
from ..streams import notices
from .recorded import source


def at_recorder(query: ListQuery, include_gone: bool) -> list[JobStatus] | None:
    """Return None if there is none, or it cannot be asked."""
    answer = source.SOURCE.list_jobs(query, include_gone)
    if not isinstance(answer, Found):
        if not is_unreachable(answer, Obstacle.NOT_CONFIGURED):
            notices.say(f"the recorder's jobs are left out: {answer.message}")
        return None
    return [
        source.status_of(job) if job.is_current else _outdated(source.status_of(job))
        for job in answer.reading
    ]


def in_the_record(query: ListQuery) -> list[JobStatus]:
    """Return the jobs that were seen to end, wherever they ran unless the user has said where."""
    access = query.access
    ends = [
        _end_of(entry)
        for entry in stored_jobs.everything()
        if access.namespace in (None, entry.identity.namespace)
        and access.context in (None, entry.identity.context)
    ]
    known = {kind.name for kind in registry.KINDS}
    return [end for end in ends if end and end.kind in known]


def _end_of(entry: stored_jobs.Entry) -> JobStatus | None:
    end = entry.job.end()
    return end and replace(end, namespace=end.namespace or entry.identity.namespace)


def is_a_guess(job: JobStatus) -> bool:
    """Whether it stands for a cluster whose table could not be read."""
    return job.reason == "PodsRunning"


def merged(jobs: Sequence[JobStatus], stored: Sequence[JobStatus]) -> list[JobStatus]:
    """Add the stored jobs that are not there yet. They take the place of a guess at their pods."""
    pods = {(job.namespace, pod.name) for job in stored for pod in job.pods}
    kept = [
        job
        for job in jobs
        if not (is_a_guess(job) and any((job.namespace, pod.name) in pods for pod in job.pods))
    ]
    recordings = {_key(job): job.recording for job in stored}
    kept = [replace(job, recording=job.recording or recordings.get(_key(job))) for job in kept]
    listed = set(map(_key, kept))
    return kept + [job for job in stored if _key(job) not in listed]


def submitted_at(job: JobStatus) -> float:
    created = [pod.created_at for pod in job.pods if pod.created_at]
    return job.submitted_at or job.started_at or min(created, default=0)


def _key(job: JobStatus) -> tuple[object, ...]:
    kind = registry.get(job.kind)
    # A managed job's time of submission differs from source to source.
    has_own_time = kind.has_job_ids or job.job_id is None
    moment = job.submitted_at if has_own_time else job.name
    return job.namespace, kind.target(job.cluster, job.job_id), job.job_id, moment


def _outdated(job: JobStatus) -> JobStatus:
    message = f"The recorder cannot see the job now. It was last seen {job.state}."
    return replace(job, state=State.UNKNOWN, confirmed=False, reason="CannotAsk", message=message)
