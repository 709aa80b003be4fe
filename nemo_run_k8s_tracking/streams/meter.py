"""Counting a log's bytes as they go by, against their total where that is known. No I/O."""

from __future__ import annotations

import threading
from collections.abc import Callable

from ..model import Chunk, Origin

Progress = Callable[[int, int | None], None]  # the bytes so far, and the total


class Meter:
    """The total is known once `nodes` have announced their backlogs; never if `nodes` is None."""

    def __init__(self, progress: Progress, nodes: int | None, already: int = 0) -> None:
        self._progress = progress
        self._nodes = nodes
        self._size = already
        self._total = already
        self._announced: set[Origin] = set()
        self._announced_nodes: set[str | None] = set()
        self._lock = threading.Lock()

    def add(self, chunk: Chunk) -> None:
        with self._lock:
            self._size += len(chunk.data)
            # After a dropped connection, a stream is announced again.
            if chunk.backlog is not None and chunk.origin not in self._announced:
                self._total += chunk.backlog
                self._announced.add(chunk.origin)
                self._announced_nodes.add(chunk.origin.node)
            has_total = self._nodes is not None and len(self._announced_nodes) >= self._nodes
            self._progress(self._size, max(self._total, self._size) if has_total else None)
