"""A job's state, from the sources' answers and what is stored of it. No I/O."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..archive.jobs import SOURCE as RECORD
from ..kinds.protocols import KUBERNETES
from ..model import GONE, Identity, JobStatus, State
from ..model.answers import Absence, Absent, Answer, is_absent
from . import choice

_FAILURES_WITH_A_CODE = ("NonZeroExit", "SetupFailed")


def lacks_its_code(end: JobStatus) -> bool:
    return end.exit_code is None and end.reason in _FAILURES_WITH_A_CODE


def reconciled(status: JobStatus, end: JobStatus | None) -> JobStatus:
    """A stored end is final.

    A later reading still tells what the pods hold, and may have less to say of the end.
    """
    if end is None:
        return status
    if status.confirmed and status.state is end.state:
        status = replace(
            status,
            cause=end.cause or status.cause,
            last_output_at=status.last_output_at or end.last_output_at,
            progress=status.progress or end.progress,
        )
        if status.exit_code is None and end.exit_code is not None:
            return replace(status, exit_code=end.exit_code, reason=end.reason, message=end.message)
        return status
    notes = status.notes if status.finished else ()
    return replace(end, pods=status.pods, idle_gpus=status.idle_gpus, notes=notes)


def when_absent(
    identity: Identity,
    answers: Sequence[Answer[JobStatus]],
    last_seen: JobStatus | None,
    is_stored: bool,
) -> JobStatus | None:
    """Return the state of a job that no source has; None if nothing shows that it ever was."""
    if any(is_absent(answer, Absence.GONE) for answer in answers):
        message = "The job is gone, outcome not seen."
    elif identity.app_id and not is_stored and _kubernetes_lacks_it(answers):
        # With no pin there is no telling a job that is gone from one that is elsewhere.
        message = "The job is gone, outcome not seen, or it runs where this machine cannot see it."
    else:
        return None
    if last_seen and last_seen.state.is_terminal:
        return replace(
            last_seen, pods=(), notes=("Its pods are gone; this is the last thing that was seen.",)
        )
    if last_seen and not last_seen.finished:
        message += f" It was last seen {last_seen.state}."
    return JobStatus(
        state=State.UNKNOWN,
        source=RECORD if is_stored else KUBERNETES,
        reason=GONE,
        message=message,
        kind=identity.kind,
        cluster=identity.cluster,
        name=identity.task,
        submitted_at=identity.submitted_at,
        notes=choice.misses(answers),
    )


def _kubernetes_lacks_it(answers: Sequence[Answer[JobStatus]]) -> bool:
    return any(isinstance(answer, Absent) and answer.source == KUBERNETES for answer in answers)
