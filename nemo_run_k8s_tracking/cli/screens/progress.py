"""A running job's progress, in words."""

from __future__ import annotations

import time

from ...model import JobStatus, Progress, times


def steps(progress: Progress) -> str:
    return f"{progress.step}/{progress.total_steps}" if progress.total_steps else str(progress.step)


def parts(job: JobStatus, age_format: str = "{}") -> dict[str, str | None]:
    """Return the step, the loss, the time for a step, the time left, and the time since output."""
    reported = job.progress
    loss = reported.loss if reported else None
    pace = reported.seconds_per_step if reported else None
    left = reported.eta_seconds if reported and not job.finished else None
    written_at = None if job.finished else job.last_output_at
    return {
        "Step": steps(reported) if reported else None,
        "Loss": None if loss is None else f"{loss:.5g}",
        "Step time": times.brief(pace) if pace else None,
        "Time left": None if left is None else times.age(left),
        "Last output": age_format.format(times.age(time.time() - written_at))
        if written_at
        else None,
    }


def duration(job: JobStatus) -> str | None:
    """Return how long it ran, or has run so far."""
    if not job.started_at or (job.finished and not job.ended_at):
        return None
    return times.age((job.ended_at or time.time()) - job.started_at)
