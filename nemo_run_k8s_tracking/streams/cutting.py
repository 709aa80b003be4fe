"""Cutting a pod's files at line ends, and keeping each chunk's offset true. No I/O."""

from __future__ import annotations

from dataclasses import replace

from ..model import Chunk, Emit, Gap, Origin
from .lines import Splitter


class LineCutter:
    """Takes chunks that are cut anywhere.

    A stream's unfinished line is given up when another stream speaks. A line has the times of
    the chunk that brought its end.
    """

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._splitter = Splitter()
        self._latest = Chunk(Origin(), b"")
        self._offset = 0  # of the first byte that has not been passed on

    def add(self, item: Chunk | Gap) -> None:
        if isinstance(item, Gap):
            self.flush()
            self._emit(item)
        elif not item.data:
            self._emit(item)
        else:
            if item.origin != self._latest.origin:
                self.flush()
                self._offset = item.offset or 0
            self._latest = replace(item, data=b"")
            self._pass_on(self._splitter.feed(item.data))

    def show_progress_bar(self) -> None:
        self._pass_on(self._splitter.progress())

    def flush(self) -> None:
        self._pass_on(self._splitter.flush())

    def _pass_on(self, data: bytes) -> None:
        if data:
            self._emit(replace(self._latest, data=data, offset=self._offset))
            self._offset += len(data)
