"""Copies of a job's log.

A copy is a folder with a plain file for each stream. The nodes' own files go to the one folder that all writers
share: each byte is written at its offset, so writers cannot disagree, and a file's size is where to resume. Any
other log goes to a folder of the writer's own. `copy.json` is written last, and says what the copy is worth.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import shutil
import threading
import time
import uuid
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from ..model import Chunk, Emit, Gap, Origin, known_fields
from ..streams import lines
from . import files

PARTIAL, TAIL, WHOLE = EXTENTS = ("partial", "tail", "whole")
TAIL_BYTES = 1 << 20
_SHARED = "files"
_BLOCK = 1 << 18


@dataclass(frozen=True)
class Copy:
    folder: Path
    extent: str
    gaps: tuple[Gap, ...]
    parts: tuple[tuple[Origin, Path], ...]  # node by node, each in the order written

    @classmethod
    def load(cls, folder: Path) -> Copy:
        about = files.read(folder / "copy.json") or {}
        found = []
        for file in folder.glob("*.log"):
            if part := files.read(file.with_suffix(".json")):
                found.append((part.get("order", 0), Origin(**known_fields(Origin, part)), file))
        ranks = {origin.node: origin.rank for _, origin, _ in found if origin.rank is not None}
        found.sort(key=lambda each: (ranks.get(each[1].node, len(found)), each[1].node or "", each[0]))
        gaps = tuple(Gap(**known_fields(Gap, gap)) for gap in about.get("gaps", []))
        return cls(folder, about.get("extent", PARTIAL), gaps, tuple((origin, file) for _, origin, file in found))

    @property
    def size(self) -> int:
        return self._sizes().total()

    @property
    def is_complete(self) -> bool:
        return self.extent == WHOLE and not self.gaps

    @property
    def worth(self) -> tuple[int, bool, int]:
        return EXTENTS.index(self.extent), not self.gaps, self.size

    def covers(self, other: Copy) -> bool:
        """Whether it holds at least as much of every node."""
        mine = self._sizes()
        return all(mine[node] >= size for node, size in other._sizes().items())

    def _sizes(self) -> Counter[str | None]:
        sizes: Counter[str | None] = Counter()
        for origin, file in self.parts:
            sizes[origin.node] += file.stat().st_size
        return sizes

    def replay(self, emit: Emit, tail: int | None, rank: int | None) -> None:
        if self.extent == TAIL and tail is None:
            emit(Gap("the record holds only the last 1 MiB of this log; `nemo-k8s save` keeps all of one"))
        by_node = defaultdict(list)
        for origin, file in self.parts:
            by_node[origin.node].append((origin, file))
        for node, parts in by_node.items():
            if rank is not None and not any(origin.rank == rank for origin, _ in parts) and (node or rank):
                continue
            chunks: Iterable[Chunk] = (
                Chunk(origin if rank is None else Origin(origin.pod, origin.container), data)
                for origin, file in parts
                for data in _blocks(file)
            )
            if tail is not None:
                chunks = deque((Chunk(each.origin, line) for each in chunks for line in lines.split(each.data)), tail)
            for chunk in chunks:
                emit(chunk)
        for gap in self.gaps:
            emit(gap)
        if self.extent == PARTIAL:
            emit(Gap("the record's log stops where it was last saved, which may be before the job's end"))


def _blocks(file: Path) -> Iterator[bytes]:
    splitter = lines.Splitter()
    with file.open("rb") as stream:
        while data := stream.read(_BLOCK):
            yield splitter.feed(data)
    yield splitter.flush()


def best_copy(record: Path) -> Copy | None:
    copies = []
    for folder in (record / "logs").glob("*"):
        try:
            copies.append((copy := Copy.load(folder), copy.worth))
        except FileNotFoundError:  # Another process has just replaced it with a better one.
            continue
    ranked = [
        copy
        for copy, _ in sorted(copies, key=lambda each: each[1], reverse=True)
        if copy.parts or copy.extent != PARTIAL
    ]
    if not ranked:
        return None
    best = ranked[0]
    for other in ranked[1:]:  # A node whose pod went early may be in an earlier copy only.
        known = {origin.node for origin, _ in best.parts}
        if extra := tuple(part for part in other.parts if part[0].pod and part[0].node and part[0].node not in known):
            gap = Gap(f"the lines of {extra[0][0].pod} are from an earlier save, and may stop short")
            best = replace(best, parts=best.parts + extra, gaps=(*best.gaps, gap))
    return best


class Writer:
    """Takes chunks from any number of threads."""

    def __init__(self, record: Path, *, mirror: bool = True) -> None:
        self.written = 0
        self._mirror = mirror
        self._record = record
        self._folder: Path | None = None
        self._open: dict[Origin, tuple[int, int]] = {}  # descriptor and next offset
        self._gaps: list[Gap] = []
        self._lock = threading.Lock()

    @property
    def origins(self) -> list[Origin]:
        return list(self._open)

    def have(self) -> dict[Origin, int]:
        """Return how much of each of the nodes' files is stored already."""
        return {origin: file.stat().st_size for origin, file in Copy.load(self._record / "logs" / _SHARED).parts}

    def lines_of(self, rank: int) -> int:
        """Return how many lines of that rank's own file are stored."""
        parts = Copy.load(self._record / "logs" / _SHARED).parts
        return sum(
            block.count(b"\n")
            for origin, file in parts
            if origin.pod and origin.rank == rank
            for block in _blocks(file)
        )

    def __call__(self, item: Chunk | Gap) -> None:
        with self._lock:
            if isinstance(item, Gap):
                self._gaps.append(item)
                return
            descriptor, position = self._open.get(item.origin) or (self._create(item), 0)
            position = position if item.offset is None else item.offset
            self._open[item.origin] = descriptor, position
            data = memoryview(item.data)
            while data:
                count = os.pwrite(descriptor, data, position)
                data, position = data[count:], position + count
            self._open[item.origin] = descriptor, position
            self.written += len(item.data)

    def finish(self, extent: str) -> None:
        """Say what the copy is worth, and remove the finished copies that it makes redundant."""
        for descriptor, _ in self._open.values():
            os.fsync(descriptor)
        folder = self._folder or self._choose_folder(shared=False)
        if extent != PARTIAL or folder.name != _SHARED:
            files.write(folder / "copy.json", {"extent": extent, "gaps": [vars(gap) for gap in self._gaps]})
        for other in (self._record / "logs").glob("*"):
            with contextlib.suppress(FileNotFoundError):  # Another process has removed one of the two.
                if other.name != _SHARED and (other / "copy.json").exists():
                    ours, theirs = Copy.load(folder), Copy.load(other)
                    # Of two equals, each process would remove the other's, so only a copy that is worth less goes.
                    if theirs.worth < ours.worth and ours.covers(theirs):
                        shutil.rmtree(other, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            while self._open:
                os.close(self._open.popitem()[1][0])

    def _choose_folder(self, shared: bool) -> Path:
        self._folder = self._record / "logs" / (_SHARED if shared else uuid.uuid4().hex[:12])
        return self._folder

    def _create(self, chunk: Chunk) -> int:
        folder, origin = self._folder or self._choose_folder(self._mirror and bool(chunk.origin.file)), chunk.origin
        words = "-".join(filter(None, (origin.node, (origin.file or "").removesuffix(".log")))) or "log"
        name = files.safe_name(words, [origin.uid, origin.container, origin.file, origin.rank])
        if not (folder / f"{name}.json").exists():
            files.write(folder / f"{name}.json", {**vars(origin), "order": time.time_ns()})
        return os.open(folder / f"{name}.log", os.O_WRONLY | os.O_CREAT, 0o600)


class TailKeeper:
    """Holds the last `share` bytes of each node, to be stored in one go."""

    def __init__(self, share: int) -> None:
        self._share = share
        self._chunks: dict[str | None, deque[Chunk]] = defaultdict(deque)
        self._sizes: dict[str | None, int] = defaultdict(int)
        self._gaps: list[Gap] = []
        self._cut = False

    @property
    def origins(self) -> set[Origin]:
        return {chunk.origin for chunks in self._chunks.values() for chunk in chunks}

    def __call__(self, item: Chunk | Gap) -> None:
        if isinstance(item, Gap):
            self._gaps.append(item)
            return
        node = item.origin.node
        chunks = self._chunks[node]
        chunks.append(Chunk(item.origin, item.data))  # with no offset: the copy begins in mid-file
        self._sizes[node] += len(item.data)
        while (excess := self._sizes[node] - self._share) > 0:
            first = chunks.popleft()
            # Cut at a line's end, if that leaves anything of the log.
            end = first.data.find(b"\n", excess - 1) + 1
            cut = end if end and (chunks or end < len(first.data)) else min(excess, len(first.data))
            if cut < len(first.data):
                chunks.appendleft(Chunk(first.origin, first.data[cut:]))
            self._sizes[node] -= cut
            self._cut = True

    def store(self, record: Path) -> None:
        writer = Writer(record, mirror=False)
        try:
            for chunk in itertools.chain(*self._chunks.values()):
                writer(chunk)
            for gap in self._gaps:
                writer(gap)
            writer.finish(TAIL if self._cut else WHOLE)
        finally:
            writer.close()
