"""Frozen values. No I/O."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from typing import Any

Json = Mapping[str, Any]

# The two reasons for which a job is over although its state is UNKNOWN.
GONE = "Gone"
ENDED_UNKNOWN = "EndedUnknown"


class State(str, enum.Enum):
    """Where a job is in its life."""

    PENDING = "PENDING"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"
    UNKNOWN = "UNKNOWN"

    def __str__(self) -> str:
        return self.value

    @property
    def is_terminal(self) -> bool:
        return self in (State.SUCCEEDED, State.FAILED, State.CANCELLED)


@dataclass(frozen=True)
class ContainerStatus:
    """One container, as Kubernetes reports it. `state` is waiting, running or terminated."""

    name: str
    state: str
    reason: str | None = None
    exit_code: int | None = None
    restarts: int = 0


@dataclass(frozen=True)
class PodStatus:
    """One pod, as Kubernetes reports it. Its phase is not the job's state."""

    name: str
    phase: str
    containers: tuple[ContainerStatus, ...] = ()
    node: str | None = None
    gpus: int = 0
    terminating: bool = False
    created_at: float | None = None


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """One reading of a job. `confirmed` is false where the state is inferred. Times are Unix seconds."""

    state: State
    confirmed: bool = False
    source: str = ""
    reason: str | None = None
    message: str = ""
    exit_code: int | None = None
    kind: str = ""
    cluster: str = ""
    job_id: int | None = None
    name: str | None = None
    user: str | None = None
    namespace: str | None = None
    pods: tuple[PodStatus, ...] = ()
    idle_gpus: int = 0
    restarts: int = 0
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    notes: tuple[str, ...] = ()

    @property
    def finished(self) -> bool:
        """Whether there is nothing left to wait for: the job has ended, or is gone."""
        return self.state.is_terminal or self.reason in (GONE, ENDED_UNKNOWN)

    @property
    def app_state(self) -> str:
        """The name of torchx's AppState for it. Like stock NeMo Run, it counts setup and recovery as running."""
        if self.state is State.STARTING:
            return "RUNNING" if self.reason in ("SettingUp", "Recovering", "Restarting") else "PENDING"
        return self.state.name

    def to_json(self) -> dict[str, Any]:
        """Return the object that `nemo-k8s status -o json` prints."""
        pods = [{**asdict(pod), "containers": [asdict(each) for each in pod.containers]} for pod in self.pods]
        return {**vars(self), "state": self.state.value, "pods": pods, "notes": list(self.notes)}


@dataclass(frozen=True, slots=True)
class LogLine:
    """A line, or a piece of one where it is a live progress bar or longer than 1 MiB."""

    raw: bytes
    pod: str | None = None
    container: str | None = None
    node: str | None = None
    timestamp: datetime | None = None

    @property
    def text(self) -> str:
        """The line as UTF-8 without its line end; other bytes become U+FFFD."""
        return self.raw.decode(errors="replace").removesuffix("\n").removesuffix("\r")


@dataclass(frozen=True)
class Gap:
    """A place where lines may be missing for good."""

    message: str
    pod: str | None = None
    container: str | None = None


@dataclass(frozen=True)
class Origin:
    """The stream that a chunk belongs to. `node` is set only where a job has several."""

    pod: str | None = None
    container: str | None = None
    node: str | None = None
    rank: int | None = None
    file: str | None = None
    uid: str | None = None


@dataclass(frozen=True, slots=True)
class Chunk:
    """Whole lines of one stream; only the last may be unfinished.

    `offset` is its place in the file, where there is one. `stamps` has the kubelet's time for each line.
    """

    origin: Origin
    data: bytes
    offset: int | None = None
    stamps: Sequence[bytes] = ()


Emit = Callable[[Chunk | Gap], None]


@dataclass(frozen=True, kw_only=True)
class Pin:
    """What tells one job from every other. Fields fill in as the job is found, and then never change."""

    kind: str
    cluster: str
    job_id: int | None = None
    submitted_at: float | None = None
    # What NeMo Run knows. The task and the two times stand in for `submitted_at` until that is seen.
    app_id: str | None = None
    experiment: str | None = None
    folder: str | None = None  # The experiment's, since two titles can share an id.
    task: str | None = None
    launched_after: float | None = None
    launched_before: float | None = None
    endpoint: str | None = None
    # Where it runs. `server` is the Kubernetes API's address, and `uid` the head pod's or the resource's.
    server: str | None = None
    context: str | None = None
    namespace: str | None = None
    label: str | None = None
    uid: str | None = None


def known_fields(cls: type, data: Json) -> dict[str, Any]:
    """Return the entries of `data` that are fields of the dataclass, so that newer files stay readable."""
    return {field.name: data[field.name] for field in fields(cls) if field.name in data}
