"""A job's pods, and the log that they make up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from ...kube import pods
from ...kube.api import Api
from ...kube.logs.selection import Labelled
from ...model import Chunk, Emit, Gap, Identity, Json
from ...streams import retry
from ..protocols import Log
from .operators import Operator, is_member, missing_pods, rank_of


class Members(Labelled):
    """A job's pods, or the one of that rank."""

    def __init__(
        self, api: Api, operator: Operator, job: Identity, rank: int | None = None
    ) -> None:
        super().__init__(api, job.namespace or "", f"{operator.label}={job.cluster}")
        self.latest: Sequence[Json] = ()
        self._job = job
        self._rank = rank

    def pods(self, budget: retry.Budget) -> Sequence[Json]:
        members = [pod for pod in super().pods(budget) if is_member(self._job, pod)]
        if self._rank is not None:
            members = [pod for pod in members if rank_of(pod) == str(self._rank)]
        self.latest = members
        return members


@dataclass(frozen=True)
class LogOfAllReplicas:
    """The log of a job's end, by which the operator may have deleted some of the pods."""

    containers: Log
    members: Members
    resource: Json

    def read(self, emit: Emit) -> None:
        heard: set[str] = set()

        def noting(item: Chunk | Gap) -> None:
            heard.add((item.pod if isinstance(item, Gap) else item.origin.pod) or "")
            emit(item)

        self.containers.read(noting)
        for pod in missing_pods(self.resource, heard | set(map(pods.name, self.members.latest))):
            emit(Gap(f"pod {pod} is gone, and with it any lines that it wrote", pod))
