"""NeMo Run's experiment folders, read without NeMo Run."""

from __future__ import annotations

import contextlib
import glob
import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from ..archive import jobs as stored_jobs
from ..archive import launches
from ..identity import happened_since
from ..kinds import registry
from ..kinds.protocols import Kind
from ..model import Identity, Json
from ..model.errors import CannotAskError
from . import app_ids, fiddle

_LONGEST_FILE_NAME = 255


@dataclass(frozen=True)
class Task:
    index: int
    name: str
    handle: str  # empty until it is launched
    kind: Kind | None  # None if it is not one that we track
    executor: Json
    # Set where the experiment's own files are older than the launch.
    launched_before: float | None = None


@dataclass(frozen=True)
class Experiment:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def made_at(self) -> float | None:
        return _modified(self.folder / "_CONFIG")

    def tasks(self) -> list[Task]:
        """Until NeMo Run saves the handles, after the last launch, they are found elsewhere."""
        file = self.folder / "_TASKS"
        try:
            pairs = json.loads(file.read_bytes())
            tasks = [_task(index, fiddle.Node.decode(job)) for index, (job, _) in enumerate(pairs)]
        except (OSError, *fiddle.MALFORMED) as error:
            raise CannotAskError(
                f"cannot read {file} ({error}); name the job's cluster instead"
            ) from None
        if all(task.handle for task in tasks if task.kind):
            return tasks
        pinned = self.pinned_handles()
        tasks = [replace(task, handle=task.handle or pinned.get(task.name, "")) for task in tasks]
        return [task if task.handle else self._from_launch_registry(task) for task in tasks]

    def pinned_handles(self) -> dict[str, str]:
        """Return the handles of the tasks that we saw launched, by their names."""
        schedulers = {kind.name: kind.scheduler for kind in registry.KINDS}
        made_at = self.made_at
        handles = {}
        for pin in [entry.identity for entry in reversed(stored_jobs.everything())]:
            if (
                pin.task
                and pin.app_id
                and self._is_at(pin.folder)
                and happened_since(pin.launched_before, made_at)
            ):
                handles[pin.task] = app_ids.handle_for(schedulers.get(pin.kind), pin.app_id)
        return handles

    def why_not_launched(self, task: str) -> str | None:
        """Return why a task that has no handle will never get one, if that is known."""
        failures = [
            each for each in launches.failed(self.folder) if each.failed_at >= (self.made_at or 0)
        ]
        for failure in failures:
            if failure.task == task:
                return f"its launch failed ({failure.error})"
        return (
            f"the run stopped when the launch of task {failures[0].task} failed"
            if failures
            else None
        )

    def with_launch_times(self, identity: Identity) -> Identity:
        """Add the times between which the experiment's launches lie."""
        identity = replace(identity, experiment=self.id)
        times = [time for time in (self.made_at, _modified(self.folder / "_TASKS")) if time]
        if len(times) < 2:
            return identity
        earliest = min(*times, _time_in(self.id) or times[0])
        return replace(identity, launched_after=earliest, launched_before=max(times))

    def _is_at(self, folder: str | None) -> bool:
        if not folder or os.path.basename(folder) != self.id:
            return False
        return os.path.realpath(folder) == os.path.realpath(self.folder)

    def _from_launch_registry(self, task: Task) -> Task:
        """NeMo Run lists some executors' launches at once, each with its executor."""
        if not (task.kind and task.kind.launch_registry):
            return task
        file = home() / task.kind.launch_registry
        written_at = _modified(file) or 0
        if written_at < (self.made_at or 0):
            return task
        with contextlib.suppress(OSError, *fiddle.MALFORMED):
            for app_id, entry in reversed(json.loads(file.read_bytes()).items()):
                names = [(each.experiment, each.task) for each in task.kind.parse_app_id(app_id)]
                if (self.id, task.name) in names and self._is_at(_folder_of(entry["executor"])):
                    return replace(
                        task,
                        handle=app_ids.handle_for(task.kind.scheduler, app_id),
                        launched_before=written_at,
                    )
        return task


def home() -> Path:
    return Path(os.environ.get("NEMORUN_HOME", "~/.nemo_run")).expanduser()


def by_id(experiment_id: str) -> list[Experiment]:
    """Two titles can share an id. The id may also be the folder's full path."""
    if os.path.isabs(experiment_id):
        return _at([experiment_id])
    return _matching(f"*/{glob.escape(experiment_id)}") if _is_name(experiment_id) else []


def by_title(title: str) -> list[Experiment]:
    """Return the latest of that title, if there is one."""
    return _matching(f"{glob.escape(title)}/*")[:1] if _is_name(title) else []


def by_pins(experiment_id: str) -> list[Experiment]:
    """Return those of that id wherever they are, as with `base_dir`. It reads the whole record."""
    if not _is_name(experiment_id):
        return []
    pins = [entry.identity for entry in stored_jobs.everything()]
    return _at({pin.folder for pin in pins if pin.experiment == experiment_id and pin.folder})


def _is_name(text: str) -> bool:
    if text in ("", ".", "..") or "/" in text or "\0" in text:
        return False
    return len(text.encode(errors="replace")) <= _LONGEST_FILE_NAME


def _matching(pattern: str) -> list[Experiment]:
    # Not `glob.glob`, which passes over names that begin with a dot.
    return _at(map(str, (home() / "experiments").glob(pattern)))


def _at(folders: Iterable[str]) -> list[Experiment]:
    """Return the experiments in those folders, the newest first."""
    experiments = [Experiment(Path(folder)) for folder in folders]
    made = [each for each in experiments if each.made_at]
    return sorted(made, key=lambda each: each.made_at or 0, reverse=True)


def _modified(file: Path) -> float | None:
    try:
        return file.stat().st_mtime
    except (OSError, ValueError):
        return None


def _folder_of(stored_executor: str) -> str:
    """An executor is stored with its task's folder only, which lies in the experiment's."""
    return str(os.path.dirname(fiddle.Node.decode(stored_executor).values()["job_dir"]))


def _time_in(experiment_id: str) -> float | None:
    """A default id ends in the time of its making, which outlasts a copy of the folder."""
    time = re.search(r"_(1[0-9]{9})([0-9]{9})?$", experiment_id)
    return float(time[1]) if time else None


def _task(index: int, job: fiddle.Node) -> Task:
    values = job.values()
    executor = job.child("executor")
    handle = values.get("handle") or ""
    kinds = [kind for kind in registry.KINDS if kind.executor and executor.is_a(kind.executor)]
    is_tracked = kinds and not handle.endswith("_direct_run")
    return Task(index, values["id"], handle, kinds[0] if is_tracked else None, executor.values())
