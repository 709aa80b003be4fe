"""What a pod's JSON says (`fields`, `accelerators`), and what that means for a job (`findings`).

No I/O.
"""

from .accelerators import gpus
from .fields import (
    annotations_of,
    condition,
    container_status,
    created,
    failed_init_container,
    has_ended,
    has_run,
    labels_of,
    name,
    node_is_silent,
    phase,
    summary,
    terminating,
    uid,
    will_restart,
)
from .findings import DELETED, Finding, advised, death, died_at, foremost_wait, wait

__all__ = [
    "DELETED",
    "Finding",
    "advised",
    "annotations_of",
    "condition",
    "container_status",
    "created",
    "death",
    "died_at",
    "failed_init_container",
    "foremost_wait",
    "gpus",
    "has_ended",
    "has_run",
    "labels_of",
    "name",
    "node_is_silent",
    "phase",
    "summary",
    "terminating",
    "uid",
    "wait",
    "will_restart",
]
