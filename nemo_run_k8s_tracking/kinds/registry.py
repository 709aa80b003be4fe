"""The kinds of job."""

from __future__ import annotations

from ..model.errors import UsageError
from .kubeflow import PYTORCHJOB, TRAINJOB
from .managed import ManagedKind
from .protocols import Kind
from .skypilot import SkyPilotKind

KINDS: list[Kind] = [SkyPilotKind(), ManagedKind(), PYTORCHJOB, TRAINJOB]


def get(name: str) -> Kind:
    for kind in KINDS:
        if kind.name == name:
            return kind
    raise UsageError(
        f"this release does not know jobs of the kind {name!r}; upgrade nemo-run-k8s-tracking"
    )
