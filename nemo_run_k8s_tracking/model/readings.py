"""What follows from a reading of a job, and how two readings' parts are put together."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from . import times
from .status import STALLS, HealthFinding, JobStatus, Node, PodStatus, State

_NODES_NAMED = 4
_MOST_LINKS = 4


def is_confirmed_end(status: JobStatus) -> bool:
    return status.finished and status.confirmed


def is_inferred_end(status: JobStatus) -> bool:
    return status.finished and not status.confirmed


def is_active(status: JobStatus) -> bool:
    """Whether its setup or its script runs, and so may be expected to write."""
    return status.confirmed and (status.state is State.RUNNING or status.reason == "SettingUp")


def with_health(status: JobStatus, health: tuple[HealthFinding, ...]) -> JobStatus:
    """A job that is not stepping has no time left."""
    progress = status.progress
    if progress and any(finding.kind in STALLS for finding in health):
        progress = replace(progress, eta_seconds=None)
    return replace(status, health=health, progress=progress)


def health_in_words(status: JobStatus) -> str | None:
    return "; ".join(finding.message for finding in status.health) or None


def duration_in_words(job: JobStatus) -> str:
    """Return how long it ran, or has run so far; nothing if that is not known."""
    if not job.started_at or (job.finished and not job.ended_at):
        return ""
    return times.age((job.ended_at or time.time()) - job.started_at)


def gpus_by_kind(job: JobStatus) -> Counter[str | None]:
    counts: Counter[str | None] = Counter()
    for node in latest_nodes(job):
        counts[node.accelerator] += node.gpus
    return +counts


def held_gpus(pods: Iterable[PodStatus]) -> int:
    return sum(pod.gpus for pod in pods if pod.phase == "Running" and not pod.terminating)


def merged_links(earlier: Sequence[str], later: Sequence[str]) -> tuple[str, ...]:
    """A link is printed once, and soon leaves the log's end."""
    return tuple(dict.fromkeys((*earlier, *later)))[-_MOST_LINKS:]


def merged_nodes(*readings: Iterable[Node]) -> tuple[Node, ...]:
    """Return each pod once. What is known of a pod never changes, so a later one fills blanks."""
    by_uid: dict[str, Node] = {}
    for nodes in readings:
        for node in nodes:
            known = by_uid.setdefault(node.uid, node)
            if known != node:
                settled = {name: value for name, value in vars(known).items() if value is not None}
                by_uid[node.uid] = replace(node, **settled)
    return tuple(by_uid.values())


def latest_nodes(job: JobStatus) -> list[Node]:
    """Return the last pod of each name."""
    return list({node.name: node for node in job.nodes}.values())


def machines_in_words(job: JobStatus) -> str | None:
    """Name the first few nodes with their machines, beginning with the one that failed."""
    culprit = job.cause.node if job.cause else None
    placed = [node for node in latest_nodes(job) if node.machine]
    placed.sort(key=lambda node: node.name != culprit)
    more = [f"{len(placed) - _NODES_NAMED} more"] if len(placed) > _NODES_NAMED else []
    return ", ".join([*map(str, placed[:_NODES_NAMED]), *more]) or None


def present_nodes(job: JobStatus) -> dict[str, Node]:
    """Return the nodes whose pods exist now, by pod. A new pod may have a lost one's name."""
    existing = {(pod.name, pod.created_at) for pod in job.pods}
    return {node.pod: node for node in job.nodes if (node.pod, node.created_at) in existing}


def submitted_at(job: JobStatus) -> float:
    """Return its time of submission, the nearest to that which is known, or else 0."""
    created = [pod.created_at for pod in job.pods if pod.created_at]
    return job.submitted_at or job.started_at or min(created, default=0)


def end_of_apps(app_states: Sequence[str]) -> str | None:
    """Return the end of a task that is several apps, or None if one of them has no known end.

    NeMo Run stores torchx's states by their names, and those of the ends are also ours.
    """
    ends = ("FAILED", "CANCELLED", "SUCCEEDED")
    if not app_states or any(name not in ends for name in app_states):
        return None
    return next(end for end in ends if end in app_states)
