"""Wrappers for the two torchx schedulers. Each takes the stock method first."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..archive import jobs as stored_jobs
from ..kinds import registry
from ..model import JobStatus, State
from ..streams import lines, scope
from ..targets import app_ids
from ..targets.experiments import Experiment
from . import apps, executor, launches
from .executor import MANAGED_SCHEDULER, Stock


def _handle(scheduler: Any, app_id: str) -> str:
    return app_ids.handle_for(scheduler.backend, app_id)


class _StockList:
    """NeMo Run's own list of apps and their states, in a file that its two schedulers share."""

    def __init__(self, stock: Stock, scheduler: Any) -> None:
        self._module = sys.modules[stock.__module__]
        self._managed = scheduler.backend == MANAGED_SCHEDULER

    def app_ids(self) -> list[str]:
        return list(self._module._get_job_dirs())

    def store(self, app_id: str, status: JobStatus) -> None:
        place = {} if self._managed else {"log_dir": executor.log_path(status)}
        self._module._save_job_dir(
            app_id, job_status=executor.sky_state(status, self._managed), **place
        )

    def reconcile(self, app_id: str, status: JobStatus) -> JobStatus:
        """Keep the list current, and take from it an end from before we were installed."""
        stored = self._module._get_job_dirs().get(app_id, {}).get("job_status", "")
        if status.confirmed and stored != executor.sky_state(status, self._managed):
            self.store(app_id, status)
        if status.state is not State.UNKNOWN or not stored.startswith(
            ("SUCCEEDED", "FAILED", "CANCELLED")
        ):
            return status
        state = State(stored.partition("_")[0])
        message = f"NeMo Run saw the job end as {stored}."
        return JobStatus(state=state, confirmed=True, source=stored_jobs.SOURCE, message=message)


def schedule(stock: Stock, self: Any, dryrun_info: Any) -> str:
    launch = launches.Launch()
    with executor.setting(executor.launching, launch):
        app_id: str = stock(self, dryrun_info)
    with apps.reporting(f"cannot pin {app_id}"):
        launcher = dryrun_info.request.executor
        experiment = Experiment(Path(launcher.experiment_dir))
        launches.pin(_handle(self, app_id), experiment, vars(launcher), launch)
        stock_list = _StockList(stock, self)
        if app_id in stock_list.app_ids():  # It holds an earlier job's end.
            stock_list.store(app_id, JobStatus(state=State.STARTING))
    return app_id


def describe(stock: Stock, self: Any, app_id: str) -> Any:
    """Return None only for what is no app id: ten Nones end NeMo Run's wait, whatever the job."""
    with apps.reporting(f"cannot describe {app_id}"):
        app = apps.get(_handle(self, app_id))
        status = app.status()
        if not status.source and app.is_on_a_local_server:
            return executor.call_stock(stock, self, app_id)
        with contextlib.suppress(Exception):
            status = _StockList(stock, self).reconcile(app_id, status)
        if status.finished and not status.confirmed:
            app.tracker.inquiry.once.say(
                f"{app.tracker} is {status.state}, unconfirmed. {status.message}"
            )
        return _response(
            app_id, app.identity.task or "", status, managed=self.backend == MANAGED_SCHEDULER
        )
    return None


def _response(app_id: str, role: str, status: JobStatus, managed: bool) -> Any:
    from torchx.schedulers.api import DescribeAppResponse
    from torchx.specs import NONE, AppState, ReplicaStatus, Role, RoleStatus

    state = AppState[status.app_state]
    error = NONE
    # In the shape of torchelastic's reply file, which torchx prints.
    if status.state is State.FAILED:
        extra = {
            "timestamp": int(status.ended_at or time.time()),
            "reason": status.reason,
            "confirmed": status.confirmed,
        }
        error = json.dumps(
            {
                "message": {
                    "message": status.message,
                    "errorCode": status.exit_code,
                    "extraInfo": extra,
                }
            }
        )
    # One replica however many nodes: NeMo Run prints the whole log once for each replica.
    replica = ReplicaStatus(
        id=0, role=role, state=state, hostname=status.cluster, structured_error_msg=error
    )
    return DescribeAppResponse(
        app_id=app_id,
        state=state,
        num_restarts=status.restarts,
        msg=status.message
        + ("" if status.confirmed or status.state is State.UNKNOWN else " (unconfirmed)"),
        structured_error_msg=error,
        ui_url=executor.log_path(status) if status.name and not managed else None,
        roles=[Role(name=role, image="", num_replicas=1)],
        roles_statuses=[RoleStatus(role, replicas=[replica])],
    )


def list_apps(stock: Stock, self: Any, *_: Any, **__: Any) -> list[Any]:
    """Return the apps launched from this machine: ours, and those in NeMo Run's own list."""
    from torchx.schedulers.api import ListAppResponse

    kinds = [kind.name for kind in registry.KINDS if kind.scheduler == self.backend]
    pins = [entry.identity for entry in stored_jobs.everything()]
    known = [pin.app_id for pin in pins if pin.app_id and pin.kind in kinds]
    with contextlib.suppress(Exception):
        known += [
            each
            for each in _StockList(stock, self).app_ids()
            if app_ids.readings(_handle(self, each))
        ]
    described = scope.parallel_map(self.describe, list(dict.fromkeys(known)))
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
    """The one replica's log is all nodes' lines.

    The files hold no times, so `since` and `until` are ignored.
    """
    app = apps.get(_handle(self, app_id))
    if streams not in (None, "combined"):
        raise ValueError(
            "SkyPilot keeps stdout and stderr in one file; only the combined stream can be read"
        )
    if (role_name, k) != (app.identity.task, 0):
        raise ValueError(
            f"{app_id} has one replica, {app.identity.task}/0, whose log holds every node's lines"
        )
    return (
        line.decode(errors="replace")
        for data in app.text(regex, should_tail)
        for line in lines.split(data)
    )
