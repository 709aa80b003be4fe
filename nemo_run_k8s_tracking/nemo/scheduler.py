"""Wrappers for the two torchx schedulers. Each takes the stock method first."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..archive import store
from ..model import JobStatus, State
from ..sources.base import MANAGED, SKYPILOT
from ..streams import lines, scope
from ..targets.experiments import Experiment
from . import apps, executor
from .executor import Stock


def _handle(scheduler: Any, app_id: str) -> str:
    return f"{scheduler.backend}://nemo_run/{app_id}"


def _kind(scheduler: Any) -> str:
    return MANAGED if scheduler.backend == "skypilot_jobs" else SKYPILOT


def schedule(stock: Stock, self: Any, dryrun_info: Any) -> str:
    began = time.time()
    with executor.setting(executor.launching):
        app_id: str = stock(self, dryrun_info)
    with apps.reporting(f"cannot pin {app_id}"):
        experiment = Experiment(Path(dryrun_info.request.executor.experiment_dir))
        apps.pin_at_launch(_handle(self, app_id), experiment, began)
        if app_id in (module := sys.modules[stock.__module__])._get_job_dirs():  # It holds an earlier job's end.
            _store_with_stock(module, app_id, JobStatus(state=State.STARTING, kind=_kind(self)))
    return app_id


def describe(stock: Stock, self: Any, app_id: str) -> Any:
    """Return None only for what is no app id: ten Nones end NeMo Run's wait, whatever the job is doing."""
    with apps.reporting(f"cannot describe {app_id}"):
        app = apps.get(_handle(self, app_id))
        status = app.status()
        if not status.source and app.is_stock_business:
            return executor.call_stock(stock, self, app_id)
        with contextlib.suppress(Exception):
            status = _share_with_stock(sys.modules[stock.__module__], app_id, status)
        if status.finished and not status.confirmed:
            app.tracker.subject.once.say(f"{app.tracker} is {status.state}, unconfirmed. {status.message}")
        return _response(app_id, app.tracker.subject.pin.task or "", status)
    return None


def _share_with_stock(module: Any, app_id: str, status: JobStatus) -> JobStatus:
    """Keep NeMo Run's own list of states current, and take from it an end that it saw before we were installed."""
    stored = module._get_job_dirs().get(app_id, {}).get("job_status", "")
    if status.confirmed and stored != executor.sky_state(status):
        _store_with_stock(module, app_id, status)
    state = State(stored.partition("_")[0]) if stored.startswith(("SUCCEEDED", "FAILED", "CANCELLED")) else None
    if status.state is State.UNKNOWN and state:
        return JobStatus(state=state, confirmed=True, source="record", message=f"NeMo Run saw the job end as {stored}.")
    return status


def _store_with_stock(module: Any, app_id: str, status: JobStatus) -> None:
    place = {} if status.kind == MANAGED else {"log_dir": executor.log_path(status)}
    module._save_job_dir(app_id, job_status=executor.sky_state(status), **place)


def _response(app_id: str, role: str, status: JobStatus) -> Any:
    from torchx.schedulers.api import DescribeAppResponse
    from torchx.specs import NONE, AppState, ReplicaStatus, Role, RoleStatus

    state, error = AppState[status.app_state], NONE
    if status.state is State.FAILED:  # in the shape of torchelastic's reply file, which torchx prints
        extra = {
            "timestamp": int(status.ended_at or time.time()),
            "reason": status.reason,
            "confirmed": status.confirmed,
        }
        error = json.dumps({"message": {"message": status.message, "errorCode": status.exit_code, "extraInfo": extra}})
    # One replica however many nodes: NeMo Run prints the whole log once for each replica.
    replica = ReplicaStatus(id=0, role=role, state=state, hostname=status.cluster, structured_error_msg=error)
    return DescribeAppResponse(
        app_id=app_id,
        state=state,
        num_restarts=status.restarts,
        msg=status.message + ("" if status.confirmed or status.state is State.UNKNOWN else " (unconfirmed)"),
        structured_error_msg=error,
        ui_url=executor.log_path(status) if status.kind == SKYPILOT and status.name else None,
        roles=[Role(name=role, image="", num_replicas=1)],
        roles_statuses=[RoleStatus(role, replicas=[replica])],
    )


def list_apps(stock: Stock, self: Any, *_: Any, **__: Any) -> list[Any]:
    """Return the apps launched from this machine: those we have pinned, and those in NeMo Run's own list."""
    from torchx.schedulers.api import ListAppResponse

    kind = _kind(self)
    app_ids = [pin.app_id for _, pin in store.everything() if pin.app_id and pin.kind == kind]
    with contextlib.suppress(Exception):  # The two schedulers share that file, and a managed id has three parts.
        app_ids += [
            each
            for each in sys.modules[stock.__module__]._get_job_dirs()
            if (each.count("___") == 2) == (kind == MANAGED)
        ]
    described = scope.parallel_map(self.describe, list(dict.fromkeys(app_ids)))
    return [ListAppResponse(app_id=each.app_id, state=each.state) for each in described if each]


def log_iter(
    stock: Stock,
    self: Any,
    app_id: str,
    role_name: str,
    k: int = 0,
    regex: str | None = None,
    since: object = None,
    until: object = None,
    should_tail: bool = False,
    streams: Any = None,
) -> Iterator[str]:
    """The one replica's log is all nodes' lines. The files hold no times, so `since` and `until` are ignored."""
    app = apps.get(_handle(self, app_id))
    if streams not in (None, "combined"):
        raise ValueError("SkyPilot keeps stdout and stderr in one file; only the combined stream can be read")
    if (role_name, k) != (app.tracker.subject.pin.task, 0):
        raise ValueError(
            f"{app_id} has one replica, {app.tracker.subject.pin.task}/0, whose log holds every node's lines"
        )
    return (line.decode(errors="replace") for data in app.text(regex, should_tail) for line in lines.split(data))
