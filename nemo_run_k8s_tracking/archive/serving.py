"""Reading a stored log from a position, again and again as it grows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from ..model import Chunk, Gap
from . import timeline, wire
from .copies import Copy


@dataclass
class Cursor:
    """`offsets` says how far each stream has been read. The tails count only at first."""

    offsets: dict[str, int] = field(default_factory=dict)
    tail: int | None = None
    tail_bytes: int | None = None
    rank: int | None = None
    with_times: bool = False
    _announced: set[str] = field(default_factory=set)
    _said: set[Gap] = field(default_factory=set)

    def read(self, copy: Copy, is_last: bool) -> Iterator[Chunk | Gap]:
        """Yield what is new. Raises OSError.

        Every stream begins with an empty chunk, and all of those come first. So a client that
        is cut off in a tail has its place in each.
        """
        plan = copy.plan(self.tail, self.tail_bytes, self.rank, is_growing=not is_last)
        self.tail = None
        self.tail_bytes = None
        yield from self._unsaid(plan.gaps_before)
        for part, start in plan.starts:
            stream = wire.stream_of(part.origin)
            self.offsets.setdefault(stream, start)
            if stream not in self._announced:
                self._announced.add(stream)
                offset = self.offsets[stream]
                written_at = part.file.stat().st_mtime
                backlog = max(0, part.size - offset)
                yield Chunk(part.origin, b"", offset, written_at=written_at, backlog=backlog)
        for part, _ in plan.starts:
            stream = wire.stream_of(part.origin)
            if self.offsets[stream] >= part.size:
                continue
            start = self.offsets[stream]
            for chunk in timeline.chunks(part, start, self.with_times, is_growing=not is_last):
                yield chunk
                self.offsets[stream] += len(chunk.data)
        yield from self._unsaid(plan.gaps_after)

    def _unsaid(self, gaps: tuple[Gap, ...]) -> Iterator[Gap]:
        for gap in gaps:
            if gap not in self._said:
                self._said.add(gap)
                yield gap
