"""Frozen values and errors. No I/O."""

from .diagnosis import Diagnosis, Evidence, Progress
from .documents import Json, checked, known_fields
from .identity import Identity
from .logs import Bookmark, Chunk, Emit, Gap, LogLine, Origin
from .status import ENDED_UNKNOWN, GONE, ContainerStatus, JobStatus, PodStatus, State

__all__ = [
    "ENDED_UNKNOWN",
    "GONE",
    "Bookmark",
    "Chunk",
    "ContainerStatus",
    "Diagnosis",
    "Emit",
    "Evidence",
    "Gap",
    "Identity",
    "JobStatus",
    "Json",
    "LogLine",
    "Origin",
    "PodStatus",
    "Progress",
    "State",
    "checked",
    "known_fields",
]
