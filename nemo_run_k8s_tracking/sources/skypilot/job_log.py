"""A job's log, put together from each node's own files."""

from __future__ import annotations

import contextlib
import functools
from collections import defaultdict, deque
from collections.abc import Callable

from ...kube import pods
from ...model import Chunk, Emit, Gap, Json, Origin
from ...model.errors import CannotAskError, NotFoundError, UsageError
from ...streams import lines, notices, retry, scope
from ..base import LogRequest, Subject
from . import combined, remote
from .cluster import container_of, is_running
from .node_log import NodeLog, rank_of
from .sighting import Sighting, look

# After a failure or a cancel, the other nodes go on writing until SkyPilot has stopped them.
_SETTLE_SECONDS = 0.8
_FRESH_END_SECONDS = 3.0
_DRIVER_BYTES = 16 << 10
_DRIVER_LINES = 20


class JobLog:
    def __init__(self, subject: Subject, sighting: Sighting, request: LogRequest, emit: Emit) -> None:
        self._subject, self._api, self._request, self._emit = subject, subject.api, request, emit
        self._sighting, self._cluster, row = sighting, sighting.cluster, sighting.row
        self._nodes = row.nodes if row else len(self._cluster.members)
        self._named = max(self._nodes, len(self._cluster.members)) > 1 and request.node is None
        self._following = request.follow and not (row and row.ended)
        just_stopped = (
            row and row.status != "SUCCEEDED" and (sighting.table.now or 0) - (row.end_at or 0) < _FRESH_END_SECONDS
        )
        self._place = {"job_id": subject.pin.job_id, "log_dir": row and row.log_folder}
        self._settle = _SETTLE_SECONDS if self._following or just_stopped else 0

    def run(self) -> None:
        request = self._request
        logs = [self._node_log(pod) for pod in self._pods()]
        if self._following or request.tail_bytes:
            over = request.over if self._following else None
            scope.parallel_map(lambda log: log.read(over), logs, width=len(logs) if over else 16)
        else:
            for log in logs:
                log.read()
        if len(self._cluster.members) < self._nodes or not all(log.complete for log in logs):
            self._stand_in(logs)
        if not request.quiet and request.node is None:
            with contextlib.suppress(CannotAskError, NotFoundError):  # The job's own lines are all out.
                self._say_driver_messages()

    def _node_log(self, pod: Json) -> NodeLog:
        node = self._cluster.node_name(pod) if self._named else None
        origin = Origin(pods.name(pod), container_of(pod), node, uid=pods.uid(pod))
        request = {
            **self._place,
            "tail": self._request.tail,
            "tail_bytes": self._request.tail_bytes,
            "settle": self._settle,
        }
        if not self._following and not self._request.tail_bytes:
            self._settle = 0  # Read one after another, the nodes need to be waited for only once.
        return NodeLog(self._api, pod, origin, request, self._emit, self._request.resume)

    def _pods(self) -> list[Json]:
        """Return the pods to read. Ranks do not follow pod names (worker10 sorts before worker2), so ask the pods."""
        members, rank = list(self._cluster.members), self._request.node
        if rank is None:
            return members
        if rank >= self._nodes:
            raise UsageError(f"the job has {self._nodes} node(s); --node takes 0 to {self._nodes - 1}")
        if rank == 0 and self._nodes == len(members) and self._cluster.head:
            return members[:1]
        while True:
            last_look = not self._following or self._request.over.is_set()
            ranks = scope.parallel_map(self._rank_of, members)
            if rank in ranks:
                return [members[ranks.index(rank)]]
            if last_look:
                # No rank's file, as when setup failed: SkyPilot would have given the ranks out in this order.
                return members[rank : rank + 1] if len(members) >= self._nodes and ranks[rank] is None else []
            self._subject.once.say(f"waiting for rank {rank}; ranks are given out when setup ends")
            scope.sleep(1)

    def _rank_of(self, pod: Json) -> int | None:
        budget = retry.FOLLOWER if self._following and not pods.terminating(pod) else retry.PLAIN
        with contextlib.suppress(NotFoundError):
            if is_running(pod):
                files = remote.ask(self._api, pod, {**self._place, "do": "files"}, budget)["files"]
                return next((rank for rank in map(rank_of, files) if rank is not None), None)
        return None

    def _read_combined(self, take: Callable[[bytes], None], **options: object) -> bool:
        """Feed the lines of the head's combined log to `take`, and return whether it could be read."""

        def emit(item: Chunk | Gap) -> None:
            for line in lines.split(item.data) if isinstance(item, Chunk) else ():
                take(line)

        if not (head := self._cluster.head):
            return False
        log = NodeLog(
            self._api, head, Origin(uid=pods.uid(head)), {**self._place, "combined": True, **options}, emit, {}
        )
        log.read()
        return log.complete

    def _stand_in(self, logs: list[NodeLog]) -> None:
        """Take the lines of the nodes that are gone from the head's combined log."""
        request = self._request
        wanted = range(self._nodes) if request.node is None else [request.node]
        lost = sorted(set(wanted) - {log.rank for log in logs if log.complete})
        shown = {log.rank: log.run_lines for log in logs}
        shown |= {rank: request.lines_had(rank) for rank in lost} if request.lines_had else {}
        partial = request.tail is not None or request.tail_bytes is not None
        kept: dict[Origin, deque[bytes]] = defaultdict(functools.partial(deque, maxlen=request.tail))

        def take(raw: bytes) -> None:
            line = combined.parse(raw)
            if line is None or line.rank not in lost or (partial and line.rank in shown):
                return
            origin = Origin(node=line.node if self._named else None, rank=line.rank, file="combined")
            if shown.get(line.rank):
                shown[line.rank] -= 1
            elif request.tail is None:
                self._emit(Chunk(origin, line.data))
            else:
                kept[origin].append(line.data)

        if not lost:
            return
        readable = self._read_combined(take, tail_bytes=request.tail_bytes and request.tail_bytes * self._nodes)
        for origin, data in kept.items():
            self._emit(Chunk(origin, b"".join(data)))
        ranks = ", ".join(map(str, lost))
        instead = "the rest is from SkyPilot's combined log, which may lack the end" if readable else "the end is lost"
        self._emit(
            Gap(f"the pod of rank {ranks} of {self._cluster.name} went before its log was read in full; {instead}")
        )

    def _say_driver_messages(self) -> None:
        """SkyPilot's own account of a failure is in the combined log only."""
        row = look(self._subject).row if self._following else self._sighting.row
        if not row or not row.status.startswith("FAILED"):
            return
        tail: list[bytes] = []
        self._read_combined(tail.append, tail_bytes=_DRIVER_BYTES)
        # The first line may have lost its prefix to the cut.
        words = [
            line for line in tail[sum(map(len, tail)) >= _DRIVER_BYTES :] if line.strip() and not combined.parse(line)
        ]
        for line in [line for line in words if not combined.is_chatter(line)][-_DRIVER_LINES:]:
            notices.say(f"SkyPilot: {combined.plain(line)}")
