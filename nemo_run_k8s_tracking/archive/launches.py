"""Launches that failed. They have no job, so they are stored by their experiment's folder."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from ..model import checked
from . import files


@dataclass(frozen=True)
class FailedLaunch:
    task: str
    error: str
    failed_at: float


def save(experiment_folder: Path, launch: FailedLaunch) -> None:
    """Raises OSError."""
    files.write(
        _folder_of(experiment_folder) / f"{files.safe_name(launch.task)}.json", vars(launch)
    )


def failed(experiment_folder: Path) -> list[FailedLaunch]:
    launches = []
    with files.best_effort():
        for file in sorted(_folder_of(experiment_folder).glob("*.json")):
            if launch := files.read(file, lambda document: checked(FailedLaunch, document)):
                launches.append(launch)
    return launches


def _folder_of(experiment_folder: Path) -> Path:
    name = files.safe_name(experiment_folder.name, os.path.realpath(experiment_folder))
    return files.home() / "failed-launches" / name
