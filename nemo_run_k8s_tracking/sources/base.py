"""What every source is given, and what it must do."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from ..kube import kubeconfig
from ..kube.api import Api
from ..model import Emit, JobStatus, Origin, Pin
from ..model.errors import CannotAskError, GoneError, NotFoundError
from ..streams import notices, retry

SKYPILOT = "skypilot"
MANAGED = "managed"
KUBERNETES = "kubernetes"
SERVER = "server"


def target_of(kind: str, cluster: str, job_id: int | None) -> str:
    """Return what to type to ask about a job; for a cluster's job, `--job` may have to follow."""
    return cluster if kind == SKYPILOT else f"{kind}/{job_id if kind == MANAGED else cluster}"


@dataclass(frozen=True)
class Where:
    """The user's `-n`, `--context` and `--kubeconfig`."""

    namespace: str | None = None
    context: str | None = None
    kubeconfig: str | os.PathLike[str] | None = None


class Subject:
    """The job being tracked. Its sources share it, so that what one learns binds the others."""

    def __init__(self, pin: Pin, where: Where, *, for_cancel: bool = False) -> None:
        self.pin = pin
        self.where = where
        self.for_cancel = for_cancel  # With no job id, take the unfinished job rather than the latest.
        self.once = notices.Once()
        self.verified = False  # Whether the job's own record has been seen to match the pin.
        self.end_is_known = False  # Whether the record has its end, so that no source is worth waiting for.
        self.is_part = False  # Whether it is one attempt of a managed job.
        self.doubt: Exception | None = None  # Why cancelling it would be a guess.
        self._lock = threading.Lock()
        self._api: Api | None = None

    @property
    def api(self) -> Api:
        with self._lock:
            self._api = self._api or Api(kubeconfig.load(self.where.kubeconfig, self.where.context, self.pin.context))
            return self._api

    @property
    def namespace(self) -> str:
        return self.where.namespace or self.pin.namespace or self.api.context.namespace

    @property
    def on_kubernetes(self) -> bool:
        """Whether it is pinned there, or was asked for by a name that Kubernetes knows it by."""
        return self.pin.kind != MANAGED and bool(self.pin.uid or not self.pin.app_id)

    @property
    def budget(self) -> retry.Budget:
        """Kubernetes is waited for where it is the only hope."""
        if self.end_is_known:
            return retry.ONCE
        return retry.PLAIN if self.on_kubernetes and not self.pin.endpoint else retry.BRIEF

    def part(self, pin: Pin) -> Subject:
        """Return the subject for one attempt of this job, which shares its connection and what has been said."""
        part = Subject(pin, self.where)
        part.once, part.is_part, part._api = self.once, True, self.api
        return part

    def refuse_to_guess(self) -> None:
        if self.doubt:
            raise self.doubt

    def learn(self, **facts: Any) -> None:
        """Add to the pin what it lacks."""
        with self._lock:
            self.pin = replace(
                self.pin, **{key: value for key, value in facts.items() if getattr(self.pin, key) is None}
            )

    def locate(self, namespace: str, uid: str | None = None, label: str | None = None) -> None:
        context = self.api.context
        self.learn(server=context.server, context=context.name, namespace=namespace, uid=uid, label=label)

    def absent(self, message: str) -> NotFoundError:
        """Return the error for a job that is not there: it is gone only if this is the very place where it ran."""
        if self.pin.server in (None, self.api.context.server) and self.namespace == (
            self.pin.namespace or self.namespace
        ):
            return GoneError(message) if self.pin.server or self.pin.uid else NotFoundError(message)
        ran = f"namespace {self.pin.namespace!r} of context {self.pin.context!r} ({self.pin.server})"
        return NotFoundError(f"{message}; it ran in {ran}, so check -n and --context")


@dataclass(frozen=True, kw_only=True)
class LogRequest:
    """A follower reads until `over` is set, then drains. `tail` and `tail_bytes` count for each node.

    `tail_bytes` and `resume` (how much of each file the caller has) are hints that a source may ignore.
    """

    follow: bool = False
    over: threading.Event = field(default_factory=threading.Event)
    tail: int | None = None
    tail_bytes: int | None = None
    node: int | None = None
    resume: Mapping[Origin, int] = field(default_factory=dict)
    lines_had: Callable[[int], int] | None = None  # of a rank's own file, where that is more than this read gave
    quiet: bool = False  # Set when no person is reading.


class LastResort(CannotAskError):
    """The source has only a poorer answer, to be used if no other has a better one."""

    def __init__(self, message: str, answer: Callable[[], Any]) -> None:
        super().__init__(message)
        self.answer = answer


class Source(Protocol):
    """Each method answers within a deadline, or raises NotFoundError ("not here") or CannotAskError."""

    name: str
    poll_seconds: float

    def status(self) -> JobStatus: ...

    def watch(self) -> Iterator[JobStatus]:
        """Yield readings for as long as that is cheaper than polling, which may be not at all."""

    def logs(self, request: LogRequest, emit: Emit) -> None: ...

    def cancel(self, keep_log: Callable[[], None]) -> JobStatus | None:
        """Stop the job. A source whose cancel destroys the evidence calls `keep_log` first, and returns the end."""

    def survivors(self) -> list[str]:
        """Name what is still running of a job that was cancelled."""
