"""Wrappers for SkypilotExecutor and SkypilotJobsExecutor. Each takes the stock method first."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from ..kinds.protocols import APP_ID_SEPARATOR
from ..model import JobStatus, State
from ..targets import app_ids
from ..tracking import logs as job_logs
from . import apps
from .launches import Launch

T = TypeVar("T")

MANAGED_SCHEDULER = "skypilot_jobs"

Stock = Callable[..., Any]

# While one of these is set, the executor's methods are called by stock code that we have called.
launching: contextvars.ContextVar[Launch | None] = contextvars.ContextVar("launching", default=None)
_stock_only = contextvars.ContextVar("stock_only", default=False)


@contextlib.contextmanager
def setting(variable: contextvars.ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def call_stock(stock: Stock, *arguments: Any) -> Any:
    with setting(_stock_only, True):
        return stock(*arguments)


def is_managed(cls: type) -> bool:
    return any(each.__name__ == "SkypilotJobsExecutor" for each in cls.__mro__)


def _app(cls: Any, app_id: str) -> apps.App:
    scheduler = MANAGED_SCHEDULER if is_managed(cls) else "skypilot"
    return apps.get(app_ids.handle_for(scheduler, app_id))


def _needs_stock(app: apps.App) -> bool:
    return _stock_only.get() or app.needs_stock


def status(stock: Stock, cls: Any, app_id: str) -> Any:
    """Return SkyPilot's record of the job as stock does: after its cluster's status, if any."""
    details = None
    with apps.reporting(f"cannot read the state of {app_id}"):
        if not launching.get():
            app = _app(cls, app_id)
            if _needs_stock(app):
                return call_stock(stock, cls, app_id)
            details = _details(app.status(), is_managed(cls))
    if is_managed(cls):
        return details
    from sky.utils.status_lib import ClusterStatus

    return (ClusterStatus.UP if details else None), details


def sky_state(status: JobStatus, managed: bool) -> str:
    """Return the name that SkyPilot, and so NeMo Run's own list of jobs, has for the state."""
    if status.state is State.STARTING and not managed:
        return "SETTING_UP" if status.reason == "SettingUp" else "INIT"
    return "FAILED_SETUP" if status.reason == "SetupFailed" else status.state.value


def log_path(status: JobStatus) -> str:
    return f"~/sky_logs/{status.job_id}-{status.name}"


def _details(status: JobStatus, managed: bool) -> dict[str, Any] | None:
    if status.state is State.UNKNOWN:
        return None
    if managed:
        from sky.jobs.state import ManagedJobStatus as SkyState
    else:
        from sky.skylet.job_lib import JobStatus as SkyState
    return {
        "job_id": status.job_id,
        "job_name": status.name,
        "username": status.user,
        "status": SkyState(sky_state(status, managed)),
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
        else:
            app.cancel()


def cleanup(stock: Stock, self: Any, handle: str) -> None:
    with apps.reporting(f"cannot save the log of {handle}"):
        app = apps.get(handle)
        if app.is_on_a_local_server:
            # It downloads the log to ~/sky_logs, where its users look for it.
            call_stock(stock, self, handle)
        job_logs.save(app.tracker, follow=False)


def launch(stock: Stock, self: Any, task: Any, *arguments: Any, **keywords: Any) -> tuple[Any, Any]:
    """Note where SkyPilot has put the cluster. On Kubernetes, its region is the context."""
    job_id, handle = stock(self, task, *arguments, **keywords)
    if under_way := launching.get():
        under_way.context = getattr(getattr(handle, "launched_resources", None), "region", None)
    return job_id, handle


def launch_managed(
    stock: Stock, self: Any, task: Any, *arguments: Any, **keywords: Any
) -> tuple[Any, Any]:
    """SkyPilot returns a list of ids, on which NeMo Run crashes while the job runs on."""
    job_id, handle = stock(self, task, *arguments, **keywords)
    if isinstance(job_id, list) and job_id:
        job_id = job_id[0]
    return job_id, handle


def parse_managed(stock: Stock, cls: Any, app_id: str) -> Any:
    start, separator, job_id = app_id.rpartition(APP_ID_SEPARATOR)
    return stock(cls, start + separator + job_id.strip("[]"))
