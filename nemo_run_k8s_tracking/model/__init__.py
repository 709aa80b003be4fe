"""Frozen values and errors. No I/O."""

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
    "Emit",
    "Gap",
    "Identity",
    "JobStatus",
    "Json",
    "LogLine",
    "Origin",
    "PodStatus",
    "State",
    "checked",
    "known_fields",
]
