"""Frozen values and errors. No I/O."""

from .documents import Json, known_fields
from .identity import Pin
from .logs import Chunk, Emit, Gap, LogLine, Origin
from .status import ENDED_UNKNOWN, GONE, ContainerStatus, JobStatus, PodStatus, State

__all__ = [
    "ENDED_UNKNOWN",
    "GONE",
    "Chunk",
    "ContainerStatus",
    "Emit",
    "Gap",
    "JobStatus",
    "Json",
    "LogLine",
    "Origin",
    "Pin",
    "PodStatus",
    "State",
    "known_fields",
]
