"""A reading of a job: its state, its pods, how far it got and why it failed."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, NamedTuple

from .documents import Lenience

# The reasons for which there is nothing to wait for although the state is UNKNOWN.
GONE = "Gone"
ENDED_UNKNOWN = "EndedUnknown"
LAUNCH_INTERRUPTED = "LaunchInterrupted"
NOT_TRACKED = "NotTracked"
_OUT_OF_SIGHT = (GONE, ENDED_UNKNOWN, LAUNCH_INTERRUPTED, NOT_TRACKED)

# An experiment's task that has no job.
NOT_SUBMITTED = "NotSubmitted"
NEVER_SUBMITTED = "NeverSubmitted"

# A task between two attempts.
RELAUNCHING = "Relaunching"

# The `kind` of a task that is not on Kubernetes.
OTHER_KIND = "other"

# The kinds of a `HealthFinding`.
SILENT = "silent"
NO_STEP = "no_step"
NAN = "nan"
SLOW = "slow"
STALLS = (SILENT, NO_STEP)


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
class Node:
    """A pod that a job has or had. `name` is what its log calls it, such as `head`.

    `machine` is the Kubernetes node that it was put on, and `accelerator` the kind that it asked
    for. The times are Kubernetes' own, so a pod that was simply deleted has no `ended_at`.
    """

    name: str
    pod: str
    uid: str
    machine: str | None = None
    gpus: int = 0
    accelerator: str | None = None
    created_at: float | None = None
    scheduled_at: float | None = None
    ended_at: float | None = None

    def __str__(self) -> str:
        return _on_machine(self.name, self.machine)


@dataclass(frozen=True)
class Evidence:
    """A line of a node's log. `line` counts from 1, and is None if only a tail was read."""

    node: str | None
    line: int | None
    text: str


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """A checkpoint that the log says was completed. Not every trainer names its path."""

    step: int
    path: str | None = None


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """Why a job failed. `category` is None if nothing shows a failure.

    `node`, `machine` and `rank` say where it began; they are None if that is not known, or if all
    failed alike. `retry` says whether the same job could succeed if it were launched again.
    """

    category: str | None
    summary: str
    advice: str = ""
    node: str | None = None
    machine: str | None = None
    rank: int | None = None
    error: str | None = None
    evidence: tuple[Evidence, ...] = ()
    retry: bool | None = None
    checkpoint: Checkpoint | None = None
    steps_since_checkpoint: int | None = None
    task: str | None = None  # Set only where a whole experiment was asked about.

    @property
    def place(self) -> str | None:
        """Where it began, in words."""
        return _on_machine(self.node, self.machine) if self.node else self.machine

    def to_json(self) -> dict[str, Any]:
        """Return the object that `nemo-k8s why -o json` prints."""
        return {
            **vars(self),
            "evidence": [asdict(each) for each in self.evidence],
            "checkpoint": self.checkpoint and asdict(self.checkpoint),
        }


class Step(NamedTuple):
    """One step, as the trainer reported it. `time` is in Unix seconds."""

    step: int
    time: float | None = None
    loss: float | None = None
    seconds_per_step: float | None = None
    learning_rate: float | None = None
    grad_norm: float | None = None
    tokens_per_second: float | None = None
    tflops_per_gpu: float | None = None

    def to_json(self) -> dict[str, Any]:
        """Return one of the objects that `nemo-k8s steps -o json` prints."""
        return {name: finite(value) for name, value in self._asdict().items()}


@dataclass(frozen=True, kw_only=True)
class Progress:
    """What the trainer last reported. `log_interval` is the steps between two of its reports."""

    step: int
    total_steps: int | None = None
    loss: Annotated[float | None, Lenience.ANY_NUMBER] = None
    seconds_per_step: float | None = None
    eta_seconds: float | None = None
    log_interval: int | None = None
    checkpoint: Checkpoint | None = None
    tokens_per_second: Annotated[float | None, Lenience.ANY_NUMBER] = None
    tflops_per_gpu: Annotated[float | None, Lenience.ANY_NUMBER] = None

    def to_json(self) -> dict[str, Any]:
        """JSON has no NaN or infinity, so such a loss is null."""
        return {**asdict(self), "loss": finite(self.loss)}


def finite(number: float | None) -> float | None:
    return number if number is not None and math.isfinite(number) else None


@dataclass(frozen=True)
class HealthFinding:
    """Something that is wrong with a job, other than its state.

    `kind` is silent, no_step, nan or slow. `since_step` is the last step before a stall, or the
    first that was NaN or slow.
    """

    kind: str
    message: str
    since_step: int | None = None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """An earlier launch of a task, and how it ended. `step` is the last that it reported.

    One that was stopped for a hang is CANCELLED, and has that as its cause.
    """

    attempt: int
    state: State
    cause: Diagnosis | None = None
    step: int | None = None
    ended_at: float | None = None

    @classmethod
    def of(cls, status: JobStatus) -> Attempt:
        return cls(
            attempt=status.attempt,
            state=status.state,
            cause=status.cause and replace(status.cause, evidence=()),
            step=status.progress.step if status.progress else None,
            ended_at=status.ended_at,
        )

    def to_json(self) -> dict[str, Any]:
        cause = self.cause and self.cause.to_json()
        return {**vars(self), "state": self.state.value, "cause": cause}


@dataclass(frozen=True, kw_only=True)
class JobStatus:
    """One reading of a job.

    `confirmed` is false where the state is inferred. Times are Unix seconds. `cause` is set
    only if the job has failed. `pods` are those that exist now, and `nodes` all that it was seen
    to have, in the order in which they were first seen.
    """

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
    nodes: tuple[Node, ...] = ()
    idle_gpus: int = 0
    restarts: int = 0
    submitted_at: float | None = None
    started_at: float | None = None
    ended_at: float | None = None
    notes: tuple[str, ...] = ()
    cause: Annotated[Diagnosis | None, Lenience.NONE_IF_DAMAGED] = None
    last_output_at: float | None = None
    progress: Annotated[Progress | None, Lenience.NONE_IF_DAMAGED] = None
    links: tuple[str, ...] = ()  # The run's pages at W&B or MLflow.
    health: tuple[HealthFinding, ...] = ()
    recording: str | None = None
    experiment: str | None = None  # NeMo Run's id for it.
    task: str | None = None
    attempt: int = 1
    earlier_attempts: tuple[Attempt, ...] = ()

    @property
    def finished(self) -> bool:
        """Whether there is nothing left to wait for: the job has ended, or is gone."""
        return self.state.is_terminal or self.reason in _OUT_OF_SIGHT

    @property
    def app_state(self) -> str:
        """The name of torchx's AppState for it.

        Like stock NeMo Run, it counts setup and recovery as running.
        """
        if self.state is State.STARTING:
            has_begun = self.reason in ("SettingUp", "Recovering", "Restarting", RELAUNCHING)
            return "RUNNING" if has_begun else "PENDING"
        return self.state.name

    def to_json(self) -> dict[str, Any]:
        """Return the object that `nemo-k8s status -o json` prints."""
        pods = [
            {**asdict(pod), "containers": [asdict(each) for each in pod.containers]}
            for pod in self.pods
        ]
        return {
            **vars(self),
            "state": self.state.value,
            "pods": pods,
            "nodes": [{**vars(node)} for node in self.nodes],
            "notes": list(self.notes),
            "links": list(self.links),
            "health": [asdict(each) for each in self.health],
            "cause": self.cause and self.cause.to_json(),
            "progress": self.progress and self.progress.to_json(),
            "earlier_attempts": [each.to_json() for each in self.earlier_attempts],
        }


@dataclass(frozen=True, kw_only=True)
class ExperimentStatus(JobStatus):
    """One reading of a whole experiment, which has ended when every task has.

    A field that the tasks differ in is empty.
    """

    tasks: tuple[JobStatus, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return the object that `nemo-k8s status -o json` prints."""
        return {**super().to_json(), "tasks": [task.to_json() for task in self.tasks]}


class Frame(NamedTuple):
    """One call in a stack."""

    function: str
    file: str
    line: int


class TracedProcess(NamedTuple):
    """A process of a job, whose stack was taken."""

    node: str
    rank: int | None
    pid: int


@dataclass(frozen=True)
class Stack:
    """Where the main threads of some of a job's processes stand. The innermost frame is first."""

    processes: tuple[TracedProcess, ...]
    frames: tuple[Frame, ...]

    def to_json(self) -> dict[str, Any]:
        """Return one of the objects that `nemo-k8s stacks -o json` prints."""
        return {
            "processes": [each._asdict() for each in self.processes],
            "frames": [each._asdict() for each in self.frames],
        }


@dataclass(frozen=True)
class Listing:
    """The jobs at one moment. `remarks` say what the list lacks."""

    jobs: Sequence[JobStatus]
    filtered_out: Sequence[JobStatus]
    remarks: Sequence[str]
    taken_at: float
    problem: str | None = None  # Why no later one could be taken.


def _on_machine(node: str, machine: str | None) -> str:
    return f"{node} ({machine})" if machine else node
