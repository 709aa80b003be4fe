"""What a user has asked for."""

from __future__ import annotations

from dataclasses import dataclass

from ..kinds.query import Access
from ..model.errors import AmbiguousTargetError
from ..tracking.experiment.tracker import ExperimentTracker
from ..tracking.tracker import Tracker

Tracked = Tracker | ExperimentTracker


@dataclass(frozen=True)
class Lookup:
    target: str
    job_id: int | None
    task: str | int | None
    access: Access
    for_cancel: bool = False
    takes_several: bool = False  # An experiment of several tasks then means them all.
    can_wait: bool = False  # A task that is not submitted yet then is no error.


def title_and_cluster(target: str, experiment: str | None, job: str | None) -> AmbiguousTargetError:
    return AmbiguousTargetError(
        f"{target!r} is both an experiment's title and a cluster; ask for one of:",
        [f"{experiment}  (the experiment)", f"{job}  (the cluster)"],
    )
