"""A reading of a whole experiment."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .status import JobStatus

# The `kind` of a task that is not on Kubernetes.
OTHER_KIND = "other"


@dataclass(frozen=True, kw_only=True)
class ExperimentStatus(JobStatus):
    """It has ended when every task has. A field that the tasks differ in is empty."""

    tasks: tuple[JobStatus, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the object that `nemo-k8s status -o json` prints."""
        return {**super().to_json(), "tasks": [task.to_json() for task in self.tasks]}
