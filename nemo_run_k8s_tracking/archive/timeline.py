"""When a stored stream's lines were written: `NAME.times`, beside `NAME.log`.

It has a line for each piece that was stored: `OFFSET SIZE AFTER AT [STAMP ...]`, which are the
piece's place and its `Chunk`'s times, with 0 for one that is not known. Each line is true by
itself, so one that is missing, cut short or out of order can cost a time, but cannot give a wrong
one. It is written before its bytes, so that whoever reads along finds it.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ..model import Chunk
from ..streams import timing
from .parts import Part

_SCANNED_BYTES = 4096


class _Span(NamedTuple):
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
            window = timing.checked_time(after), timing.checked_time(at)
            span = cls(start, start + int(size), *window, stamps.rstrip())
        except ValueError:
            return None
        return span if start >= 0 else None


def append(log: Path, chunk: Chunk, offset: int) -> None:
    """Note the times of a chunk that is about to be stored at that offset, if it has any."""
    if not (chunk.stamps or chunk.written_at):
        return
    window = f"{chunk.written_after or 0} {chunk.written_at or 0}"
    # The newline comes first, to end a line that a full disk has cut short.
    line = f"\n{offset} {len(chunk.data)} {window} ".encode() + b" ".join(chunk.stamps)
    descriptor = os.open(_file_of(log), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    try:
        os.write(descriptor, line)
    finally:
        os.close(descriptor)


def forget_beyond(log: Path, size: int) -> None:
    """Drop the times of bytes that never came, before others are stored in their place."""
    with contextlib.suppress(FileNotFoundError), _file_of(log).open("r+b") as file:
        _seek(file, size)
        for line in iter(file.readline, b""):
            if (span := _Span.parse(line)) and span.end > size:
                file.truncate(file.tell() - len(line))
                return


def has_times(part: Part) -> bool:
    return any(
        span.stamps or timing.stamp_of_window(span.after, span.at) for span in _spans(part, 0)
    )


def chunks(part: Part, start: int, with_times: bool, is_growing: bool = False) -> Iterator[Chunk]:
    """Yield the part from `start` on, with offsets. Raises OSError."""
    stored_at = part.file.stat().st_mtime if with_times else None
    for data in filter(None, part.blocks(start, is_growing)):
        chunk = Chunk(part.origin, data, start, written_at=stored_at)
        yield from timed(part, chunk) if with_times else [chunk]
        start += len(data)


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
        earlier = part.read(span.start, self._offset + self._taken - span.start).count(b"\n")
        count = timing.line_count(data)
        stamps = span.stamps.split(b" ")[earlier : earlier + count]
        if len(stamps) == count and timing.are_stamps(stamps):
            self._taken += len(data)
            self._stamps += stamps
        else:
            self.take_until(span.end, None, self._chunk.written_at)

    def take_until(self, end: int, after: float | None, at: float | None) -> None:
        if not (data := self._lines_until(end)):
            return
        if stamp := timing.stamp_of_window(after, at):
            self._taken += len(data)
            self._stamps += [stamp] * timing.line_count(data)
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


def _spans(part: Part, start: int) -> Iterator[_Span]:
    """Yield those that end after `start`."""
    try:
        file = _file_of(part.file).open("rb")
    except FileNotFoundError:
        return
    with file:
        _seek(file, start)
        for span in map(_Span.parse, file):
            if span and span.end > start:
                yield span


def _seek(file: BinaryIO, start: int) -> None:
    """Go to a line shortly before the first span that ends after `start`, by halving."""
    low = 0
    high = os.fstat(file.fileno()).st_size
    while high - low > _SCANNED_BYTES:
        middle = (low + high) // 2
        file.seek(middle)
        file.readline()
        span = _Span.parse(file.readline())
        if span and span.end <= start:
            low = file.tell()
        else:
            high = middle
    file.seek(low)


def _file_of(log: Path) -> Path:
    return log.with_suffix(".times")
