"""What earlier readings and watches have seen of a job, for when the cluster has dropped it.

It travels as the query's hint. No I/O.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...kube import pods
from ...model import Identity, Json
from . import crashes
from .crashes import Crash
from .operators import Operator, is_member


@dataclass(frozen=True)
class Memory:
    resource: Json | None = None  # as a watch last delivered it
    is_deleted: bool = False
    crashes: tuple[Crash, ...] = ()

    @classmethod
    def of(cls, hint: object) -> Memory:
        return hint if isinstance(hint, Memory) else cls()

    def with_pods(self, operator: Operator, members: Iterable[Json]) -> Memory:
        seen = [*self.crashes, *crashes.of_pods(operator, members)]
        return replace(self, crashes=crashes.recent(seen))

    def with_events(self, operator: Operator, job: Identity, events: Iterable[Json]) -> Memory:
        """Take in the events of the watches on the resources and on their pods."""
        memory = self
        members = []
        for event in events:
            changed = event["object"]
            if pods.uid(changed) == job.uid:
                memory = replace(memory, resource=changed, is_deleted=event["type"] == "DELETED")
            elif "containers" in changed.get("spec", {}) and is_member(job, changed):
                members.append(changed)
        return memory.with_pods(operator, members)
