"""Giving a container's log offsets, so that a copy of it can be resumed.

The kubelet has no offsets, and serves whatever it has not rotated away. So beside each stream lies
a mark, which says where its last whole line ends. A later reading passes over all up to that line,
and writes on from there. The mark is written after the bytes, so a writer that is killed in between
is followed by one that writes the same bytes again.

Stamps repeat, and those of stdout and stderr can run backwards against each other. So the mark
holds the latest stamp so far, and counts the lines from the first that had it.
"""

from __future__ import annotations

import contextlib
import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from ..model import Chunk, Emit, Gap, Origin
from ..streams import lines, timing
from . import parts, timeline


@dataclass(frozen=True)
class Mark:
    offset: int = 0
    stamp: int = 0  # in nanoseconds
    lines: int = 0

    @classmethod
    def load(cls, file: Path) -> Mark | None:
        with contextlib.suppress(FileNotFoundError, ValueError, TypeError):
            return cls(*map(int, file.read_bytes().split()))
        return None

    def save(self, file: Path) -> None:
        """It has one length and takes one write, so it is never seen in part."""
        descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            os.write(descriptor, b"%020d %020d %020d\n" % (self.offset, self.stamp, self.lines))
        finally:
            os.close(descriptor)

    def after(self, chunk: Chunk, offset: int) -> Mark:
        """Return the mark once the chunk has been stored at that offset."""
        stamps = list(map(timing.nanoseconds, chunk.stamps[: chunk.data.count(b"\n")]))
        if not stamps:
            return self
        end = offset + chunk.data.rfind(b"\n") + 1
        latest = max(stamps)
        if latest <= self.stamp:
            return Mark(end, self.stamp, self.lines + len(stamps))
        return Mark(end, latest, len(stamps) - stamps.index(latest))


class _Stream:
    def __init__(self, log: Path, write: Emit) -> None:
        self._log = log
        self._file = log.with_suffix(".mark")
        self._write = write
        self._size = log.stat().st_size if log.exists() else 0
        self._mark = Mark.load(self._file) or Mark()
        self._offset = self._mark.offset
        self._to_pass_over = self._mark.lines
        self._has_found_the_stamp = False

    def add(self, chunk: Chunk) -> None:
        if self._to_pass_over:
            chunk = self._after_the_mark(chunk)
        self._write(replace(chunk, offset=self._offset))
        if (mark := self._mark.after(chunk, self._offset)) != self._mark:
            mark.save(self._file)
            self._mark = mark
        self._offset += len(chunk.data)

    def _after_the_mark(self, chunk: Chunk) -> Chunk:
        pieces = lines.split(chunk.data)
        start = 0
        while self._to_pass_over and start < len(pieces):
            stamp = timing.nanoseconds(chunk.stamps[start])
            self._has_found_the_stamp |= stamp == self._mark.stamp
            if stamp > self._mark.stamp:
                self._give_up(chunk.origin)
                break
            if self._has_found_the_stamp and pieces[start].endswith(b"\n"):
                self._to_pass_over -= 1
            start += 1
        return Chunk(chunk.origin, b"".join(pieces[start:]), stamps=chunk.stamps[start:])

    def _give_up(self, origin: Origin) -> None:
        self._to_pass_over = 0
        self._offset = self._size
        timeline.forget_beyond(self._log, self._size)
        message = f"the log of pod {origin.pod} was rotated while no one read it; lines may be lost"
        self._write(Gap(message, origin.pod, origin.container))


class Resumer:
    """Takes containers' logs from their start, and passes on what the copy in `folder` lacks."""

    def __init__(self, folder: Path, write: Emit) -> None:
        self._folder = folder
        self._write = write
        self._streams: dict[Origin, _Stream] = {}
        self._lock = threading.Lock()

    def add(self, item: Chunk | Gap) -> None:
        if isinstance(item, Gap):
            self._write(item)
            return
        with self._lock:
            if item.origin not in self._streams:
                log = self._folder / f"{parts.name_for(item.origin)}.log"
                self._streams[item.origin] = _Stream(log, self._write)
            self._streams[item.origin].add(item)
