"""Writing a copy of a job's log; `copies.py` says what a copy is."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..model import Chunk, Gap, Origin
from . import files, parts
from .copies import MIRROR, Copy, Extent, Summary, from_an_earlier_save


@dataclass
class _Stream:
    file: Path
    position: int = 0
    goes_on: bool = False  # An earlier save has stored some of it.


class Writer:
    """Takes chunks from any number of threads.

    It holds no file open, so a job can have any number of nodes.
    """

    def __init__(self, logs: Path, mirror: Copy | None = None) -> None:
        """With `mirror`, as it is now, the nodes' own files are added to that.

        All else goes to a new copy.
        """
        self.written = 0
        self._logs = logs
        self._mirror = mirror
        self._folder: Path | None = None
        self._streams: dict[Origin, _Stream] = {}
        self._gaps: list[Gap] = []
        self._lock = threading.Lock()

    @property
    def origins(self) -> list[Origin]:
        return list(self._streams)

    def write(self, item: Chunk | Gap) -> None:
        with self._lock:
            if isinstance(item, Gap):
                self._gaps.append(item)
                return
            if item.origin not in self._streams:
                self._streams[item.origin] = _Stream(
                    self._describe(item.origin), goes_on=bool(item.offset)
                )
            stream = self._streams[item.origin]
            if item.offset is not None:
                stream.position = item.offset
            if stream.goes_on and item.data:
                self._drop_stand_in(item.origin)
            with _opened(stream.file) as descriptor:
                rest = memoryview(item.data)
                while rest:
                    count = os.pwrite(descriptor, rest, stream.position)
                    rest = rest[count:]
                    stream.position += count
            self.written += len(item.data)

    def finish(self, extent: Extent) -> None:
        """Say what the copy is worth, and remove the finished copies that it makes redundant."""
        for stream in self._streams.values():
            with _opened(stream.file) as descriptor:
                os.fsync(descriptor)
        folder = self._folder or self._new_folder()
        gaps = self._gaps + self._not_read_again() if folder.name == MIRROR else self._gaps
        sizes = {file.name: file.stat().st_size for file in folder.glob("*.log")}
        # Another writer may have found the mirror whole meanwhile.
        if extent is not Extent.PARTIAL or folder.name != MIRROR:
            files.write(folder / "copy.json", Summary(extent, tuple(gaps), sizes).to_json())
        self._remove_worse_than(folder)

    def _describe(self, origin: Origin) -> Path:
        """Store whose the stream is, before any of its bytes, and return its file."""
        if self._folder is None:
            self._folder = (
                self._mirror.folder if self._mirror and origin.file else self._new_folder()
            )
        file = self._folder / f"{parts.name_for(origin)}.log"
        known = next((part for part in self._mirrored() if part.file == file), None)
        if not known or known.origin != origin:
            order = known.order if known and known.order else time.time_ns()
            files.write(file.with_suffix(".json"), {**vars(origin), "order": order})
        return file

    def _mirrored(self) -> tuple[parts.Part, ...]:
        return self._mirror.parts if self._mirror else ()

    def _drop_stand_in(self, origin: Origin) -> None:
        """A node that was given up is back, so the lines that stood in for it would repeat."""
        if origin.after_loss or origin.rank is None:
            return
        for part in self._mirrored():
            if (
                part.origin.rank == origin.rank
                and not part.origin.pod
                and part.origin not in self._streams
            ):
                part.file.unlink(missing_ok=True)

    def _not_read_again(self) -> list[Gap]:
        """Return a gap for pods that only an earlier save has read, unless there is one."""
        read = {None, *(origin.uid for origin in self._streams)}
        unread = [part.origin for part in self._mirrored() if part.origin.uid not in read]
        if self._gaps or not unread or (self._mirror and self._mirror.is_complete):
            return []
        return [from_an_earlier_save(unread[0])]

    def _new_folder(self) -> Path:
        return self._logs / uuid.uuid4().hex[:12]

    def _remove_worse_than(self, folder: Path) -> None:
        for other in self._logs.glob("*/"):
            if other.name in (MIRROR, folder.name) or not (other / "copy.json").exists():
                continue
            # Another process has removed one of the two.
            with contextlib.suppress(FileNotFoundError):
                ours = Copy.load(folder)
                theirs = Copy.load(other)
                # Of two equals each process would remove the other's, so only a worse one goes.
                if theirs.worth < ours.worth and ours.covers(theirs):
                    shutil.rmtree(other, ignore_errors=True)


@contextlib.contextmanager
def _opened(file: Path) -> Iterator[int]:
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
