"""SkyPilot's job rows: what one says, and which one is ours. No I/O."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ...model import ENDED_UNKNOWN, JobStatus, Json, Pin, State, known_fields
from ...model.errors import AmbiguousTargetError
from ..base import Subject

# How far two clocks may be apart where their difference could not be measured.
CLOCK_SKEW = 300.0
KILLED = 137

_STATES = {
    "INIT": (State.STARTING, "Submitting", "SkyPilot is submitting the job."),
    "PENDING": (State.PENDING, "Queued", "The job is waiting for the cluster's resources."),
    "SETTING_UP": (State.STARTING, "SettingUp", "The job's setup is running."),
    "RUNNING": (State.RUNNING, None, "The job is running."),
    "SUCCEEDED": (State.SUCCEEDED, None, "The job succeeded."),
    "FAILED": (State.FAILED, "NonZeroExit", "The job failed"),
    "FAILED_SETUP": (State.FAILED, "SetupFailed", "The job's setup failed"),
    "FAILED_DRIVER": (State.FAILED, "DriverFailed", "SkyPilot's driver for the job died"),
    "CANCELLED": (State.CANCELLED, "Cancelled", "The job was cancelled."),
}


@dataclass(frozen=True)
class Row:
    """Columns come and go between SkyPilot's releases, so all but two are optional."""

    job_id: int
    status: str
    job_name: str | None = None
    submitted_at: float | None = None
    start_at: float | None = None
    end_at: float | None = None
    resources: str | None = None
    run_timestamp: str | None = None
    log_dir: str | None = None
    exit_codes: str | None = None

    @classmethod
    def parse(cls, data: Json) -> Row:
        return cls(**known_fields(cls, data))

    @property
    def ended(self) -> bool:
        return _STATES[self.status][0].is_terminal if self.status in _STATES else bool(self.end_at)

    @property
    def nodes(self) -> int:
        return node_count(self.resources)

    @property
    def log_folder(self) -> str | None:
        return self.log_dir or (self.run_timestamp and f"~/sky_logs/{self.run_timestamp}")

    @property
    def exit_code(self) -> int | None:
        """The code that caused the failure: 137 beside another is SkyPilot stopping the other nodes."""
        if self.status == "SUCCEEDED":
            return 0
        codes = [int(code) for code in re.findall(r"-?\d+", str(self.exit_codes or "")) if int(code)]
        return next((code for code in codes if code != KILLED), KILLED if codes else None)


def node_count(resources: str | None) -> int:
    """SkyPilot writes a job's resources like `2x[H100:8]`."""
    match = re.match(r"(\d+)x", resources or "")
    return int(match[1]) if match else 1


def unknown_state(name: str, ended: bool) -> tuple[State, str, str]:
    """Return the state, reason and message for one that a newer SkyPilot has added."""
    message = f"SkyPilot reports the state {name}, which this package does not know; try upgrading it."
    return State.UNKNOWN, ENDED_UNKNOWN if ended else "UnknownState", message


def status_of(row: Row, rows: Sequence[Row]) -> JobStatus:
    """Return what the row alone says."""
    state, reason, message = _STATES.get(row.status) or unknown_state(row.status, row.ended)
    if state is State.FAILED:
        message += f" with exit code {row.exit_code}." if row.exit_code else "."
    ahead = [str(each.job_id) for each in rows if each.job_id < row.job_id and not each.ended]
    if state is State.PENDING and ahead:
        message = f"The job is queued behind job {', '.join(ahead)}. It starts when that ends or is cancelled."
    return JobStatus(
        state=state,
        confirmed=state is not State.UNKNOWN,
        reason=reason,
        message=message,
        exit_code=row.exit_code,
        job_id=row.job_id,
        name=row.job_name,
        submitted_at=row.submitted_at,
        started_at=row.start_at if (row.start_at or 0) > 0 else None,
        ended_at=row.end_at,
    )


def is_pinned(row: Row, pin: Pin, clock_ahead: float, slack: float) -> bool:
    """Whether the row is the pin's job. A cluster launched again has the same name and the same job ids."""
    if row.job_id != pin.job_id:
        return False
    if row.submitted_at is None:
        return pin.task in (None, row.job_name or pin.task)
    if pin.submitted_at is not None:
        return abs(row.submitted_at - pin.submitted_at) < 0.001
    if pin.task is not None and pin.task != (row.job_name or pin.task):
        return False
    return within_launch(row.submitted_at - clock_ahead, pin, slack)


def within_launch(moment: float, pin: Pin, slack: float) -> bool:
    if pin.launched_after is None or pin.launched_before is None:
        return True
    return pin.launched_after - CLOCK_SKEW <= moment <= pin.launched_before + slack


def choose(rows: Sequence[Row], subject: Subject, clock_ahead: float, slack: float) -> Row | None:
    """Return the pin's row; where it names no job, the cluster's latest, or for a cancel its only unfinished one."""
    if subject.pin.job_id is not None:
        return next((row for row in rows if is_pinned(row, subject.pin, clock_ahead, slack)), None)
    unfinished = [row for row in rows if not row.ended]
    return max(unfinished if subject.for_cancel and unfinished else rows, key=lambda row: row.job_id, default=None)


def bind(row: Row, rows: Sequence[Row], subject: Subject) -> None:
    """From now on, the subject is this job and no other."""
    if subject.pin.job_id is None:
        others = [each for each in rows if not each.ended and each is not row]
        if others:
            choices = [f"--job {each.job_id}  ({each.job_name}, {each.status})" for each in rows if not each.ended]
            subject.doubt = AmbiguousTargetError(f"say which job of {subject.pin.cluster} to cancel:", choices)
        if not subject.for_cancel and not subject.is_part:
            subject.once.say(f"using job {row.job_id}, the latest on {subject.pin.cluster}; --job picks another")
    subject.learn(job_id=row.job_id, submitted_at=row.submitted_at)
    subject.verified = True
