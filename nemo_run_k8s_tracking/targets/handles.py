"""NeMo Run's app ids and handles. No I/O."""

from __future__ import annotations

import re

from ..model import Pin
from ..model.errors import UsageError
from ..sources.base import MANAGED, SKYPILOT

SEPARATOR = "___"
SCHEDULERS = ("skypilot", "skypilot_jobs", "kubeflow")
_JOB_ID = re.compile(r"\[?([0-9]{1,18})\]?")  # Stock NeMo Run writes a managed job's id as the list `[1]`.


def split(handle: str) -> tuple[str | None, str]:
    """Return the scheduler and the app id of `SCHEDULER://SESSION/APP_ID`, or of a bare app id."""
    scheduler, found, rest = handle.partition("://")
    return (scheduler, [*rest.split("/"), ""][1]) if found else (None, handle)


def pin_for(handle: str) -> Pin:
    """Return what the handle or app id alone says about its job."""
    scheduler, app_id = split(handle)
    if scheduler not in (None, *SCHEDULERS):
        raise UsageError(f"NeMo Run's {scheduler} executor is not tracked; use `nemo experiment status`")
    parts = app_id.split(SEPARATOR)
    job_id = _JOB_ID.fullmatch(parts[-1])
    if job_id and len(parts) >= 4 and scheduler in (None, "skypilot"):
        experiment = SEPARATOR.join(parts[:-3])
        return Pin(
            kind=SKYPILOT,
            cluster=parts[-3],
            job_id=int(job_id[1]),
            task=parts[-2],
            experiment=experiment,
            app_id=app_id,
        )
    if job_id and len(parts) >= 3 and scheduler in (None, "skypilot_jobs"):
        return Pin(
            kind=MANAGED,
            cluster=f"{MANAGED}/{int(job_id[1])}",
            job_id=int(job_id[1]),
            task=SEPARATOR.join(parts[1:-1]),
            app_id=app_id,
        )
    if len(parts) >= 3 and not job_id and scheduler in (None, "kubeflow"):
        return Pin(
            kind="trainjob", cluster=parts[-1], task=parts[-2], experiment=SEPARATOR.join(parts[:-2]), app_id=app_id
        )
    raise UsageError(f"{app_id!r} is not an app id; copy the `Job id` that `nemo experiment status` prints")


def handle_for(pin: Pin) -> str:
    scheduler = {SKYPILOT: "skypilot", MANAGED: "skypilot_jobs"}.get(pin.kind, "kubeflow")
    return f"{scheduler}://nemo_run/{pin.app_id}"
