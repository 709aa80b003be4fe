"""Wrappers for SkypilotExecutor and SkypilotJobsExecutor. Each takes the stock method first."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from ..model import JobStatus, State
from ..sources.base import MANAGED
from ..streams import notices
from ..targets import handles
from ..tracking import cancel as cancelling
from ..tracking import logs as job_logs
from . import apps

Stock = Callable[..., Any]

# While one of these is set, the executor's methods are called by stock code that we have called.
launching = contextvars.ContextVar("launching", default=False)
_stock_only = contextvars.ContextVar("stock_only", default=False)


@contextlib.contextmanager
def setting(flag: contextvars.ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def call_stock(stock: Stock, *arguments: Any) -> Any:
    with setting(_stock_only):
        return stock(*arguments)


def is_managed(cls: type) -> bool:
    return any(each.__name__ == "SkypilotJobsExecutor" for each in cls.__mro__)


def _app(cls: Any, app_id: str) -> apps.App:
    return apps.get(f"{'skypilot_jobs' if is_managed(cls) else 'skypilot'}://nemo_run/{app_id}")


def _needs_stock(app: apps.App) -> bool:
    return _stock_only.get() or app.needs_stock


def status(stock: Stock, cls: Any, app_id: str) -> Any:
    """Return what stock NeMo Run does: SkyPilot's record of the job, after the cluster's status if it has one."""
    details = None
    with apps.reporting(f"cannot read the state of {app_id}"):
        if not launching.get():
            app = _app(cls, app_id)
            if _needs_stock(app):
                return call_stock(stock, cls, app_id)
            details = _details(app.status())
    if is_managed(cls):
        return details
    from sky.utils.status_lib import ClusterStatus

    return (ClusterStatus.UP if details else None), details


def sky_state(status: JobStatus) -> str:
    """Return the name that SkyPilot, and so NeMo Run's own list of jobs, has for the state."""
    if status.state is State.STARTING and status.kind != MANAGED:
        return "SETTING_UP" if status.reason == "SettingUp" else "INIT"
    return "FAILED_SETUP" if status.reason == "SetupFailed" else status.state.value


def log_path(status: JobStatus) -> str:
    return f"~/sky_logs/{status.job_id}-{status.name}"


def _details(status: JobStatus) -> dict[str, Any] | None:
    if status.state is State.UNKNOWN:
        return None
    if status.kind == MANAGED:
        from sky.jobs.state import ManagedJobStatus as SkyState
    else:
        from sky.skylet.job_lib import JobStatus as SkyState
    return {
        "job_id": status.job_id,
        "job_name": status.name,
        "username": status.user,
        "status": SkyState(sky_state(status)),
        "submitted_at": status.submitted_at,
        "start_at": status.started_at,
        "end_at": status.ended_at,
        "log_path": log_path(status),
    }


def logs(stock: Stock, cls: Any, app_id: str, fallback_path: str | None = None) -> None:
    with apps.reporting(f"cannot show the log of {app_id}"):
        app = _app(cls, app_id)
        if _needs_stock(app):
            call_stock(stock, cls, app_id, fallback_path)
        else:
            app.print_log()


def cancel(stock: Stock, cls: Any, app_id: str) -> None:
    with apps.reporting(f"cannot cancel {app_id}"):
        app = _app(cls, app_id)
        if _needs_stock(app):
            call_stock(stock, cls, app_id)
            return
        status = cancelling.cancel(app.tracker)
        notices.say(
            " ".join(
                (f"{app.tracker} is {status.state}.", *(() if status.finished else [status.message]), *status.notes)
            )
        )


def cleanup(stock: Stock, self: Any, handle: str) -> None:
    with apps.reporting(f"cannot save the log of {handle}"):
        app = apps.get(handle)
        if app.is_stock_business:
            call_stock(stock, self, handle)  # It downloads the log to ~/sky_logs, where its users look for it.
        job_logs.save(app.tracker, follow=False)


def launch_managed(stock: Stock, self: Any, task: Any, *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
    """SkyPilot returns a list of ids, on which NeMo Run crashes while the job runs on."""
    job_id, handle = stock(self, task, *arguments, **keywords)
    return job_id[0] if isinstance(job_id, list) and job_id else job_id, handle


def parse_managed(stock: Stock, cls: Any, app_id: str) -> Any:
    start, separator, job_id = app_id.rpartition(handles.SEPARATOR)
    return stock(cls, start + separator + job_id.strip("[]"))
