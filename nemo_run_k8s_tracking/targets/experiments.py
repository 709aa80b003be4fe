"""NeMo Run's experiment folders, read without NeMo Run."""

from __future__ import annotations

import base64
import glob
import json
import os
import re
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import CannotAskError
from ..model import Json, Pin
from ..record import store
from . import handles

_EXECUTORS = ("SkypilotExecutor", "SkypilotJobsExecutor", "KubeflowExecutor")


@dataclass(frozen=True)
class Task:
    index: int
    name: str
    handle: str  # empty until it is launched
    tracked: bool
    cluster_name: str | None
    namespace: str | None


@dataclass(frozen=True)
class Experiment:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    def tasks(self) -> list[Task]:
        """`_TASKS` is a JSON list of pairs, the first of each being a job as base64(zlib(Fiddle JSON))."""
        file = self.folder / "_TASKS"
        try:
            jobs = [
                json.loads(zlib.decompress(base64.urlsafe_b64decode(job))) for job, _ in json.loads(file.read_bytes())
            ]
            tasks = [_task(index, job["objects"], job["root"]) for index, job in enumerate(jobs)]
        except (OSError, ValueError, KeyError, TypeError, zlib.error) as error:
            raise CannotAskError(f"cannot read {file} ({error}); name the job's cluster instead") from None
        if any(task.tracked and not task.handle for task in tasks):
            launched = self.unsaved_handles()
            tasks = [task if task.handle else replace(task, handle=launched.get(task.name, "")) for task in tasks]
        return tasks

    def unsaved_handles(self) -> dict[str, str]:
        """NeMo Run saves handles only after the last launch; our pins have them from the start."""
        began = self._modified("_CONFIG") or 0
        pins = [
            pin
            for _, pin in reversed(store.everything())
            if pin.experiment == self.id and (pin.launched_before or 0) >= began - 60
        ]
        return {pin.task: handles.handle_for(pin) for pin in pins if pin.task and pin.app_id}

    def bracket(self, pin: Pin) -> Pin:
        """Add the times between which the experiment's launches lie."""
        times = [time for name in ("_CONFIG", "_TASKS") if (time := self._modified(name))]
        if len(times) < 2:
            return replace(pin, experiment=self.id)
        return replace(
            pin,
            experiment=self.id,
            launched_after=min(*times, _time_in(self.id) or times[0]),
            launched_before=max(times),
        )

    def _modified(self, name: str) -> float | None:
        try:
            return (self.folder / name).stat().st_mtime
        except OSError:
            return None


def home() -> Path:
    return Path(os.environ.get("NEMORUN_HOME", "~/.nemo_run")).expanduser()


def by_id(experiment_id: str) -> Experiment | None:
    return _latest(f"*/{glob.escape(experiment_id)}") if _is_name(experiment_id) else None


def by_title(title: str) -> Experiment | None:
    return _latest(f"{glob.escape(title)}/*") if _is_name(title) else None


def _is_name(text: str) -> bool:
    return text not in ("", ".", "..") and "/" not in text and len(os.fsencode(text)) < 256


def _latest(pattern: str) -> Experiment | None:
    configs = glob.glob(f"{glob.escape(str(home()))}/experiments/{pattern}/_CONFIG")
    return Experiment(Path(max(configs, key=os.path.getmtime)).parent) if configs else None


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
