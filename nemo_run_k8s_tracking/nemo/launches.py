"""What is stored when NeMo Run launches a job, or fails to."""

from __future__ import annotations

import atexit
import os
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..archive import launches
from ..archive.files import best_effort
from ..kinds import registry
from ..kinds.query import Access, Query
from ..model import Json
from ..skyserver import endpoint
from ..streams.colours import without_colours
from ..targets import launched
from ..targets.experiments import Experiment
from ..tracking.tracker import Tracker
from . import apps

_PIN_AT_EXIT_SECONDS = 10.0
_LONGEST_ERROR = 300


@dataclass
class Launch:
    """A launch under way. `context` is the one that SkyPilot has chosen, if it says."""

    began: float = field(default_factory=time.time)
    context: str | None = None


def pin(handle: str, experiment: Experiment, executor: Json, launch: Launch) -> None:
    """Store what is known now, and learn the rest beside the launch, which must not be held up."""
    identity = launched.readings(handle, experiment)[0]
    identity = registry.get(identity.kind).with_executor(identity, executor)
    address = endpoint.configured()
    identity = replace(
        identity,
        experiment=experiment.id,
        folder=os.path.abspath(experiment.folder),
        launched_after=launch.began,
        launched_before=time.time(),
        launch_context=launch.context or identity.launch_context,
        endpoint=address and endpoint.without_credentials(address),
    )
    tracker = Tracker(Query(identity, Access()))
    apps.add(tracker)
    tracker.pin()

    def pin_down() -> None:
        with apps.reporting(f"cannot pin {tracker}"):
            tracker.pin_down()

    thread = threading.Thread(target=pin_down, name="nemo-k8s", daemon=True)
    thread.start()
    deadline = time.monotonic() + _PIN_AT_EXIT_SECONDS
    atexit.register(lambda: thread.join(max(0, deadline - time.monotonic())))


def note_failure(experiment_folder: Path, task: str, error: BaseException) -> None:
    """NeMo Run leaves no trace of it, so the task would seem to be still on its way."""
    first_line = without_colours(str(error)).strip().partition("\n")[0]
    words = endpoint.without_credentials(f"{type(error).__name__}: {first_line}")[:_LONGEST_ERROR]
    with best_effort():
        launches.save(experiment_folder, launches.FailedLaunch(task, words, time.time()))
