"""Every job of every kind. A kind's later sources fill in for what its first could not read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..kinds import registry
from ..kinds.protocols import Kind, Lister
from ..kinds.query import ListQuery
from ..model import Identity, JobStatus
from ..model.answers import Answer, Found, Obstacle, Quality, error_from, is_unreachable
from ..model.errors import CannotAskError
from ..streams import notices, scope
from . import choice, stored_listing

Listed = Sequence[Found[JobStatus]]


def list_jobs(query: ListQuery, include_gone: bool = False) -> list[JobStatus]:
    """A recorder stands in for what could not be read, and knows the jobs that have gone."""
    try:
        jobs = _in_the_cluster(query)
    except CannotAskError as error:
        recorded = stored_listing.at_recorder(query, include_gone)
        if recorded is None:
            raise
        if query.all_namespaces:
            notices.say(f"listing only what one recorder has, since {error}")
        jobs = []
    else:
        is_wanted = include_gone or any(map(stored_listing.is_a_guess, jobs))
        recorded = stored_listing.at_recorder(query, include_gone) if is_wanted else None
    jobs = stored_listing.merged(jobs, recorded or [])
    if not include_gone:
        return sorted(jobs, key=lambda job: (job.namespace or "", job.cluster, job.job_id or 0))
    jobs = stored_listing.merged(jobs, stored_listing.in_the_record(query))
    return sorted(jobs, key=stored_listing.submitted_at, reverse=True)


def _in_the_cluster(query: ListQuery) -> list[JobStatus]:
    once = notices.Once()
    by_kind = scope.parallel_map(lambda kind: _of_kind(kind, query), registry.KINDS)
    # Once another source has stood in for Kubernetes, the kinds that only it knows are left out.
    has_fallen_back = any(
        len(answers) > 1 and isinstance(answers[-1], Found) for answers in by_kind
    )
    jobs = []
    for kind, answers in zip(registry.KINDS, by_kind, strict=True):
        answer = choice.choose(answers)
        if isinstance(answer, Found):
            for miss in choice.passed_over(answers, answer):
                once.say(choice.fallback_notice(miss, answer), key=miss.source)
            jobs += [each.reading for each in answer.reading]
            for remark in answer.remarks:
                once.say(remark)
        elif not has_fallen_back:
            raise error_from(answer, "cannot list the jobs")
        elif not is_unreachable(answer, Obstacle.NOT_CONFIGURED):
            once.say(f"jobs of the kind {kind.name} are left out: {answer.message}")
    return jobs


def _of_kind(kind: Kind, query: ListQuery) -> list[Answer[Listed]]:
    """Return the misses of the sources that were asked in vain, and then the list, if any."""
    listers = [source for source in kind.sources if isinstance(source, Lister)]
    answers: list[Answer[Listed]] = []
    for position, source in enumerate(listers, start=1):
        answer = replace(source.list_jobs(query), source=source.name)
        if isinstance(answer, Found):
            for other in listers[position:]:
                answer = _filled_in(kind, answer, other, query)
            return [*answers, answer]
        answers.append(answer)
    return answers or [Found([])]


def _filled_in(kind: Kind, listed: Found[Listed], other: Lister, query: ListQuery) -> Found[Listed]:
    inferred = [
        job.facts.identity
        for job in listed.reading
        if job.quality is Quality.INFERRED and job.facts.identity
    ]
    if not inferred:
        return listed
    answer = other.list_jobs(replace(query, only=inferred))
    if is_unreachable(answer, Obstacle.NOT_CONFIGURED):
        return listed
    if not isinstance(answer, Found):
        title = choice.title(other.name)
        remark = f"some states are inferred, since {title} could not be asked: {answer.message}"
        return replace(listed, remarks=(*listed.remarks, remark))
    better: dict[Identity | None, list[JobStatus]] = defaultdict(list)
    for job in answer.reading:
        better[job.facts.identity].append(job.reading)
    jobs: list[Found[JobStatus]] = []
    for job in listed.reading:
        statuses = better.get(job.facts.identity, []) if job.quality is Quality.INFERRED else []
        jobs += [Found(status) for status in _in_pods_of(kind, job.reading, statuses)] or [job]
    return replace(listed, reading=jobs)


def _in_pods_of(kind: Kind, inferred: JobStatus, statuses: Sequence[JobStatus]) -> list[JobStatus]:
    """Add to another source's readings what the pods have shown."""
    held = sum(pod.gpus for pod in inferred.pods if pod.phase == "Running" and not pod.terminating)
    # A cluster outlives its jobs.
    is_idle = kind.has_job_ids and all(status.finished for status in statuses)
    return [
        replace(
            status,
            namespace=inferred.namespace,
            pods=inferred.pods,
            idle_gpus=held if is_idle else 0,
        )
        for status in statuses
    ]
