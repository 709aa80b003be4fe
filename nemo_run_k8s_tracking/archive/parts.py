"""A part is one stream of a stored log.

    NAME.log     Its bytes
    NAME.json    Whose they are
    NAME.times   When they were written. It is read only when times are asked for
    NAME.cut     Which of them were removed, if any; see `cuts.py`

`NAME.times` has a line for each piece that was stored: `OFFSET SIZE AFTER AT [STAMP ...]`, which
are the piece's place and its `Chunk`'s times, with 0 for one that is not known. Each line is true
by itself, so one that is missing, cut short or out of order can cost a time, but cannot give a
wrong one. It is written before its bytes, so that whoever reads along finds it.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..model import Bookmark, Chunk, Gap, Origin, from_json
from ..streams import lines
from . import cuts, files
from .cuts import Cut

_BLOCK = 1 << 18
_SCANNED_BYTES = 4096
_LEAST_KEPT = 8192  # at each end of a stream that is cut; a bookmark needs the last bytes
# What `name_for` makes of a file that is named after its rank, or of the setup's file.
_NODE_AND_FILE = re.compile(r"(?P<node>\w+)-(?:(?P<rank>\d+)-\w+|setup)")


@dataclass(frozen=True)
class _Description(Origin):
    """What `NAME.json` says."""

    order: int = 0


@dataclass(frozen=True)
class Part:
    """A part as it was when it was loaded. What a saver adds meanwhile is not read."""

    origin: Origin
    file: Path
    size: int
    order: int | None  # When the stream was first stored; None if the file that says so is damaged.
    cuts: tuple[Cut, ...] = ()

    @classmethod
    def load(cls, file: Path) -> Part:
        size = file.stat().st_size
        description = file.with_suffix(".json")
        try:
            if said := files.read(description, _Description):
                return cls(from_json(Origin, vars(said)), file, size, said.order, cuts.load(file))
            problem = "is missing"
        except files.DamagedError:
            problem = "is damaged"
        os.stat(file)  # If it is gone too, another process is removing this copy.
        files.warn(
            f"{description} {problem}; the lines of {file.name} are shown, but may be misnamed"
        )
        return cls(_origin_from_name(file), file, size, None, cuts.load(file))

    @property
    def is_backfill(self) -> bool:
        """Whether its lines were taken from elsewhere, for want of a node's own file."""
        return bool(self.origin.file) and not self.origin.uid

    def read(self, start: int, count: int) -> bytes:
        with self.file.open("rb") as stream:
            stream.seek(start)
            return stream.read(max(0, min(count, self.size - start)))

    def bookmark(self) -> Bookmark:
        start = max(0, self.size - Bookmark.CHECKED_BYTES)
        return Bookmark(self.origin, self.size, self.read(start, Bookmark.CHECKED_BYTES))

    def is_superseded_by(self, other: Part) -> bool:
        """A backfill's lines may have come since: from the node itself, or in a later backfill."""
        if not self.is_backfill or other is self or other.origin.rank != self.origin.rank:
            return False
        if other.is_backfill:
            start = 0 if (other.order or 0) > (self.order or 0) else None
        else:
            start = self.origin.stands_in_at
        if start is None or other.size - start < self.size:
            return False
        first_bytes = self.read(0, Bookmark.CHECKED_BYTES)
        return other.read(start, len(first_bytes)) == first_bytes

    def blocks(self, start: int = 0, is_growing: bool = False) -> Iterator[bytes | Cut]:
        """Yield the bytes, split at line ends, and each cut in its place.

        While it grows, a last line may be half written.
        """
        splitter = lines.Splitter()
        known = self.cuts
        with self.file.open("rb") as stream:
            while start < self.size:
                cut = next((each for each in known if each.end > start), None)
                if cut and cut.start <= start:
                    unfinished = splitter.flush()
                    if cut.start == start:  # Or else the rest of that line has just gone.
                        yield unfinished
                    yield cut
                    start = cut.end
                    continue
                end = min(start + _BLOCK, self.size, cut.start if cut else self.size)
                if not (data := os.pread(stream.fileno(), end - start, start)):
                    break
                if b"\0" in data and (latest := cuts.load(self.file)) != known:
                    known = latest
                    continue
                yield splitter.feed(data)
                start += len(data)
        yield splitter.progress() if is_growing else splitter.flush()

    def count_lines(self, start: int = 0) -> int:
        """Those that were cut count too."""
        return sum(
            each.lines if isinstance(each, Cut) else each.count(b"\n")
            for each in self.blocks(start)
        )

    def remove_middle(self, keep: int) -> Cut | None:
        """Leave about so many bytes, half at each end and in whole lines. Raises OSError."""
        half = max(keep // 2, _LEAST_KEPT)
        search = min(half // 2, _BLOCK)
        start = half - search + (self.read(half - search, search).rfind(b"\n") + 1 or search)
        end = self.size - half
        if self.cuts and self.cuts[0].start <= half:
            start = self.cuts[0].start
        if self.cuts and self.cuts[-1].end >= end:
            end = self.cuts[-1].end
        elif start < end:
            end += self.read(end, search).find(b"\n") + 1
        if start >= end:
            return None
        cut = Cut(start, end, replace(self, size=end).count_lines(start))
        if self.cuts != (cut,):
            cuts.save(self.file, [cut])
        cuts.free(self.file, start, end)
        _free_times(self, cut)
        return cut

    def last_lines(self, count: int, not_before: int = 0) -> tuple[int, int]:
        """Return where the last `count` lines begin, and how many there are."""
        size = self.size
        if size <= not_before:
            return size, 0
        with (
            self.file.open("rb") as stream,
            mmap.mmap(stream.fileno(), size, access=mmap.ACCESS_READ) as data,
        ):
            start = size
            found = 0
            while found < count and start > not_before:
                # The byte before `start` is a line's end, and not the start of another.
                start = max(not_before, data.rfind(b"\n", not_before, start - 1) + 1)
                found += 1
        return start, found


@functools.lru_cache(4096)  # A recorder asks for each chunk.
def name_for(origin: Origin) -> str:
    file = (origin.file or "").removesuffix(".log")
    words = "-".join(filter(None, (origin.node, file))) or "log"
    distinction = [origin.uid, origin.container, origin.file, origin.rank]
    if origin.stands_in_at:
        distinction.append(origin.stands_in_at)
    return files.safe_name(words, distinction)


def _origin_from_name(file: Path) -> Origin:
    words = file.stem.rpartition("-")[0]
    if words in ("log", "run", "setup"):
        return Origin()
    if named := _NODE_AND_FILE.fullmatch(words):
        return Origin(node=named["node"], rank=int(named["rank"]) if named["rank"] else None)
    return Origin(node=words)


def stream_of(origin: Origin) -> str:
    """Return what a position in a recorder's API calls the stream."""
    return name_for(origin).rpartition("-")[2]


class _Span(NamedTuple):
    """A line of `NAME.times`."""

    start: int
    end: int
    after: float | None
    at: float | None
    stamps: bytes

    @classmethod
    def parse(cls, line: bytes) -> _Span | None:
        try:
            offset, size, after, at, stamps = line.split(b" ", 4)
            start = int(offset)
            window = lines.checked_time(after), lines.checked_time(at)
            span = cls(start, start + int(size), *window, stamps.rstrip())
        except ValueError:
            return None
        return span if start >= 0 else None


def append_times(log: Path, chunk: Chunk, offset: int) -> None:
    """Note the times of a chunk that is about to be stored at that offset, if it has any."""
    if not (chunk.stamps or chunk.written_at):
        return
    window = f"{chunk.written_after or 0} {chunk.written_at or 0}"
    # The newline comes first, to end a line that a full disk has cut short.
    line = f"\n{offset} {len(chunk.data)} {window} ".encode() + b" ".join(chunk.stamps)
    with files.opened(_times_of(log), os.O_APPEND) as descriptor:
        os.write(descriptor, line)


def forget_times_beyond(log: Path, size: int) -> None:
    """Drop the times of bytes that never came, before others are stored in their place."""
    with contextlib.suppress(FileNotFoundError), _times_of(log).open("r+b") as file:
        _seek(file, size)
        for line in _lines_of(file):
            if (span := _Span.parse(line)) and span.end > size:
                file.truncate(file.tell() - len(line))
                return


def has_times(part: Part) -> bool:
    return any(
        span.stamps or lines.stamp_of_window(span.after, span.at) for span in _spans(part, 0)
    )


def chunks(
    part: Part, start: int, with_times: bool, is_growing: bool = False
) -> Iterator[Chunk | Gap]:
    """Yield the part from `start` on, with offsets. Raises OSError."""
    stored_at = part.file.stat().st_mtime if with_times else None
    for block in part.blocks(start, is_growing):
        if isinstance(block, Cut):
            yield block.gap(part.origin)
            start = block.end
        elif block:
            chunk = Chunk(part.origin, block, start, written_at=stored_at)
            yield from timed(part, chunk) if with_times else [chunk]
            start += len(block)


def timed(part: Part, chunk: Chunk) -> list[Chunk]:
    """Return a chunk of the part's stream, cut into those that have stamps and those that have not.

    A line has the times of the span that it ends in. One that ends in none keeps the chunk's own.
    """
    assert chunk.offset is not None
    result = _Pieces(chunk)
    for span in _spans(part, chunk.offset):
        result.take_until(span.start, chunk.written_after, span.at or chunk.written_at)
        result.take_span(span, part)
        if result.is_done:
            break
    result.take_until(chunk.offset + len(chunk.data), chunk.written_after, chunk.written_at)
    return result.finish()


class _Pieces:
    """Cuts a chunk from its front. Neighbours that have stamps stay together."""

    def __init__(self, chunk: Chunk) -> None:
        self._chunk = chunk
        self._offset = chunk.offset or 0
        self._taken = 0
        self._emitted = 0
        self._stamps: list[bytes] = []
        self._pieces: list[Chunk] = []

    @property
    def is_done(self) -> bool:
        return self._taken == len(self._chunk.data)

    def take_span(self, span: _Span, part: Part) -> None:
        if not span.stamps:
            self.take_until(span.end, span.after, span.at)
            return
        data = self._lines_until(span.end)
        count = lines.line_count(data)
        stamps = _stamps_from(self._offset + self._taken, span, part)[:count]
        if len(stamps) == count and lines.are_stamps(stamps):
            self._taken += len(data)
            self._stamps += stamps
        else:
            self.take_until(span.end, None, self._chunk.written_at)

    def take_until(self, end: int, after: float | None, at: float | None) -> None:
        if not (data := self._lines_until(end)):
            return
        if stamp := lines.stamp_of_window(after, at):
            self._taken += len(data)
            self._stamps += [stamp] * lines.line_count(data)
        else:
            self._cut()
            self._taken += len(data)
            self._cut(after, at)

    def finish(self) -> list[Chunk]:
        self._cut()
        return self._pieces

    def _lines_until(self, end: int) -> bytes:
        data = self._chunk.data
        length = max(0, end - self._offset)
        if length < len(data):
            length = data.rfind(b"\n", self._taken, length) + 1
        return data[self._taken : length]

    def _cut(self, after: float | None = None, at: float | None = None) -> None:
        if data := self._chunk.data[self._emitted : self._taken]:
            offset = self._offset + self._emitted
            self._pieces.append(
                Chunk(
                    self._chunk.origin,
                    data,
                    offset,
                    self._stamps,
                    written_at=at,
                    written_after=after,
                )
            )
        self._emitted = self._taken
        self._stamps = []


def _stamps_from(offset: int, span: _Span, part: Part) -> list[bytes]:
    """Zeros may be a cut, in which lines cannot be counted. Then they count from the span's end."""
    stamps = span.stamps.split(b" ")
    if b"\0" not in (before := part.read(span.start, offset - span.start)):
        return stamps[before.count(b"\n") :]
    after = part.read(offset, span.end - offset)
    if after and b"\0" not in after and span.end <= part.size:
        return stamps[-lines.line_count(after) :]
    is_cut = any(span.start < cut.end for cut in cuts.load(part.file))
    return [] if is_cut else stamps[before.count(b"\n") :]


def _free_times(part: Part, cut: Cut) -> None:
    with contextlib.suppress(FileNotFoundError), _times_of(part.file).open("rb") as file:
        _seek(file, cut.start)
        for span in map(_Span.parse, _lines_of(file)):
            if span and span.end >= cut.start:
                break
        start = file.tell()
        _seek(file, cut.end)
        cuts.free(file.name, start, file.tell())


def _lines_of(file: BinaryIO) -> Iterator[bytes]:
    """Yield the lines of `NAME.times`. One that touches a hole is of no use, and stands for it."""
    line = b""
    while piece := file.readline(_BLOCK):
        line += piece
        if b"\0" in piece:
            line = b"\0"
            if piece.endswith(b"\0"):
                with contextlib.suppress(OSError):
                    file.seek(file.tell(), os.SEEK_DATA)
        if piece.endswith(b"\n"):
            yield line
            line = b""
    if line:
        yield line


def _spans(part: Part, start: int) -> Iterator[_Span]:
    """Yield those that end after `start`."""
    try:
        file = _times_of(part.file).open("rb")
    except FileNotFoundError:
        return
    with file:
        _seek(file, start)
        for span in map(_Span.parse, _lines_of(file)):
            if span and span.end > start:
                yield span


def _seek(file: BinaryIO, start: int) -> None:
    """Go to a line shortly before the first span that ends after `start`, by halving."""
    low = 0
    high = os.fstat(file.fileno()).st_size
    while high - low > _SCANNED_BYTES:
        middle = (low + high) // 2
        file.seek(middle)
        following = _lines_of(file)
        next(following, None)
        span = _Span.parse(next(following, b""))
        if span and span.end <= start:
            low = file.tell()
        else:
            high = middle
    file.seek(low)


@functools.lru_cache(4096)  # A recorder asks for each chunk.
def _times_of(log: Path) -> Path:
    return log.with_suffix(".times")
