"""NeMo Run's experiment folders, read without NeMo Run."""

from __future__ import annotations

import base64
import contextlib
import glob
import json
import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..archive import store
from ..model import Json, Pin
from ..model.errors import CannotAskError
from . import handles

_EXECUTORS = ("SkypilotExecutor", "SkypilotJobsExecutor", "KubeflowExecutor")
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, zlib.error)


@dataclass(frozen=True)
class Task:
    index: int
    name: str
    handle: str  # empty until it is launched
    tracked: bool
    cluster_name: str | None
    namespace: str | None
    launched_before: float | None = None  # Set where the experiment's own files are older than the launch.


@dataclass(frozen=True)
class Experiment:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    def tasks(self) -> list[Task]:
        """`_TASKS` is a JSON list of pairs, the first of each being a job."""
        file = self.folder / "_TASKS"
        try:
            jobs = [_decode(job) for job, _ in json.loads(file.read_bytes())]
            tasks = [_task(index, job["objects"], job["root"]) for index, job in enumerate(jobs)]
        except _UNREADABLE as error:
            raise CannotAskError(f"cannot read {file} ({error}); name the job's cluster instead") from None
        if all(task.handle for task in tasks if task.tracked):
            return tasks
        registry = home() / ".kubeflow_jobs.json"
        launched, known_at = self.unsaved_handles() | self._in_kubeflow_registry(registry), _modified(registry)
        return [
            task if task.handle else replace(task, handle=launched.get(task.name, ""), launched_before=known_at)
            for task in tasks
        ]

    def unsaved_handles(self) -> dict[str, str]:
        """NeMo Run saves handles only after the last launch; our pins have them from the start."""
        began = _modified(self.folder / "_CONFIG") or 0
        pins = [
            pin
            for _, pin in reversed(store.everything())
            if self._is_at(pin.folder) and (pin.launched_before or 0) >= began - 60
        ]
        return {pin.task: handles.handle_for(pin) for pin in pins if pin.task and pin.app_id}

    def _is_at(self, folder: str | None) -> bool:
        return bool(folder) and os.path.realpath(folder or "") == os.path.realpath(self.folder)

    def _in_kubeflow_registry(self, registry: Path) -> dict[str, str]:
        """Kubeflow's launches are not pinned, but NeMo Run lists each at once, with its executor."""
        found: dict[str, str] = {}
        if (_modified(registry) or 0) < (_modified(self.folder / "_CONFIG") or 0):
            return found
        with contextlib.suppress(*_UNREADABLE):
            for app_id, entry in json.loads(registry.read_bytes()).items():
                if app_id.startswith(self.id + handles.SEPARATOR) and self._is_at(_folder_of(entry["executor"])):
                    found[app_id.split(handles.SEPARATOR)[-2]] = f"kubeflow://nemo_run/{app_id}"
        return found

    def bracket(self, pin: Pin) -> Pin:
        """Add the times between which the experiment's launches lie."""
        times = [time for name in ("_CONFIG", "_TASKS") if (time := _modified(self.folder / name))]
        if len(times) < 2:
            return replace(pin, experiment=self.id)
        return replace(
            pin,
            experiment=self.id,
            launched_after=min(*times, _time_in(self.id) or times[0]),
            launched_before=max(times),
        )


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
    pins = store.everything() if _is_name(experiment_id) else []
    return _at({pin.folder for _, pin in pins if pin.experiment == experiment_id and pin.folder})


def _is_name(text: str) -> bool:
    return text not in ("", ".", "..") and "/" not in text and len(os.fsencode(text)) < 256


def _matching(pattern: str) -> list[Experiment]:
    return _at(glob.glob(f"{glob.escape(str(home()))}/experiments/{pattern}"))


def _at(folders: Iterable[str]) -> list[Experiment]:
    """Return the experiments in those folders, the newest first."""
    made = {Path(folder): time for folder in folders if (time := _modified(Path(folder, "_CONFIG")))}
    return [Experiment(folder) for folder in sorted(made, key=made.__getitem__, reverse=True)]


def _modified(file: Path) -> float | None:
    try:
        return file.stat().st_mtime
    except OSError:
        return None


def _decode(text: str) -> Any:
    """NeMo Run stores an object as base64(zlib(Fiddle JSON))."""
    return json.loads(zlib.decompress(base64.urlsafe_b64decode(text)))


def _folder_of(stored_executor: str) -> str:
    """An executor is stored with its task's folder only, which lies in the experiment's."""
    executor = _decode(stored_executor)
    return str(os.path.dirname(_value(_attributes(executor["objects"][executor["root"]["key"]]), "job_dir")))


def _time_in(experiment_id: str) -> float | None:
    """A default id ends in the time of its making, which outlasts a copy of the folder."""
    match = re.search(r"_(1[0-9]{9})([0-9]{9})?$", experiment_id)
    return float(match[1]) if match else None


def _task(index: int, objects: Json, root: Json) -> Task:
    job = _attributes(objects[root["key"]])
    executor = objects[job["executor"]["key"]] if "key" in job.get("executor", {}) else {}
    settings = _attributes(executor)
    metadata = json.dumps(objects.get(executor.get("metadata", {}).get("key"), {}))
    handle = _value(job, "handle") or ""
    tracked = any(f'"{name}"' in metadata for name in _EXECUTORS) and not handle.endswith("_direct_run")
    return Task(
        index, _value(job, "id"), handle, tracked, _value(settings, "cluster_name"), _value(settings, "namespace")
    )


def _attributes(node: Json) -> Json:
    return {key.removeprefix("Attr(name='").removesuffix("')"): value for key, value in node.get("items", [])}


def _value(attributes: Json, name: str) -> Any:
    return attributes.get(name, {}).get("value")
