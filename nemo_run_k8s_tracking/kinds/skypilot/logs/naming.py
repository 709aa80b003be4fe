"""Giving the lines of a combined log to their nodes. No I/O.

A worker's setup lines carry only its address. If the server has not said whose that is, they wait
for the worker's first ranked line, which has both.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ....model import Chunk, Origin
from .combined import NodeLine

_MOST_HELD_LINES = 10_000


class Naming:
    """With `rank`, only that node's lines come out. `task` is put before every node's name."""

    def __init__(
        self, nodes: int, addresses: Sequence[Sequence[str]], rank: int | None, task: str | None
    ) -> None:
        self._nodes = nodes
        self._wanted_rank = rank
        self._task = task
        self._known: dict[str | None, tuple[str, int | None]] = {None: ("head", 0)}
        self._held: dict[str | None, list[NodeLine]] = defaultdict(list)
        for number, (internal, _) in enumerate(addresses[1:], start=1):
            self._known[internal] = f"worker{number}", number

    def add(self, line: NodeLine) -> list[Chunk]:
        if line.node and line.rank is not None:
            self._known[line.address] = line.node, line.rank
        self._held[line.address].append(line)
        if (
            line.address in self._known
            or self._nodes <= 2
            or len(self._held[line.address]) > _MOST_HELD_LINES
        ):
            return self._release(line.address)
        return []

    def flush(self) -> list[Chunk]:
        return [chunk for address in list(self._held) for chunk in self._release(address)]

    def _release(self, address: str | None) -> list[Chunk]:
        by_elimination = ("worker1", 1) if self._nodes == 2 else ("worker", None)
        node, rank = self._known.get(address, by_elimination)
        held = self._held.pop(address)
        if self._wanted_rank not in (None, rank):
            return []
        names_nodes = self._nodes > 1 and self._wanted_rank is None
        name = "/".join(filter(None, (self._task, node if names_nodes else None))) or None
        return [Chunk(Origin(node=name, rank=line.rank), line.data) for line in held]
