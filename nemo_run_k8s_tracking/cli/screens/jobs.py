"""The table of all jobs."""

from __future__ import annotations

import time
from collections.abc import Sequence

from rich.text import Text

from ...kinds import registry
from ...model import JobStatus, times
from ...streams import notices
from . import progress
from .layout import STATE_STYLES, show, table, text

_HEADINGS = ("NAMESPACE", "TARGET", "JOB", "USER", "NODES", "GPUS", "AGE", "STATE")
_CONTROLLER = "Controller"


def listing(jobs: Sequence[JobStatus], with_namespace: bool) -> None:
    # Jobs that ran in the same pods all have their idle GPUs, which are shown with the last.
    last_in_pods = {(job.namespace, job.pods[:1]): job for job in jobs}
    holders = {id(job): job.idle_gpus for job in last_in_pods.values()}
    first_column = 0 if with_namespace else 1
    moving = [progress.parts(job) | _recording(job) for job in jobs]
    known = [label for label in moving[0] if any(each[label] for each in moving)]
    rows = [
        _row(job, holders.get(id(job), 0))[first_column:]
        + [text(parts[label] or "-") for label in known]
        for job, parts in zip(jobs, moving, strict=True)
    ]
    headings = [label.upper().replace(" ", "-") for label in known]
    show(*table([*_HEADINGS[first_column:], *headings], rows))
    if any(not job.confirmed and job.reason != _CONTROLLER for job in jobs):
        notices.say("? marks a state that is inferred; `nemo-k8s status TARGET` says why")
    if idle_gpus := sum(holders.values()):
        notices.say(f"{idle_gpus} GPU(s) have no job left to run; `sky down TARGET` frees them")


def _row(job: JobStatus, idle_gpus: int) -> list[Text]:
    kind = registry.get(job.kind)
    gpus = sum(pod.gpus for pod in job.pods)
    since = job.submitted_at or min(
        (pod.created_at for pod in job.pods if pod.created_at), default=None
    )
    return [
        text(job.namespace or "-"),
        text(kind.target(job.cluster, job.job_id)),
        text(job.job_id if kind.has_job_ids and job.job_id else "-"),
        text(job.user or "-"),
        text(len(job.pods) or "-"),
        text(f"{idle_gpus} idle", "bold yellow") if idle_gpus else text(gpus or "-"),
        text(times.age(time.time() - since) if since else "-"),
        text(_state_word(job), STATE_STYLES[job.state]),
    ]


def _recording(job: JobStatus) -> dict[str, str | None]:
    """A job whose pods are gone may share its name with a later one."""
    return {"Recording": f"recorded/{job.recording}" if job.recording and not job.pods else None}


def _state_word(job: JobStatus) -> str:
    if job.reason == _CONTROLLER:
        return "controller"
    return str(job.state) if job.confirmed else f"{job.state}?"
