"""Which ranks' logs the nodes' own files did not give whole, and what to call those ranks. No I/O.

A rank's log is whole only on evidence: its file was read to the end, in a pod that stayed, and
nothing shows that the file once held more. Every other rank is looked up in the head's combined
log.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ....model import Bookmark
from . import combined, node_steps
from .node_steps import Position

_COMPARED_BYTES = 80


class Cause(enum.Enum):
    POD_GONE = enum.auto()
    FILE_GONE = enum.auto()  # We had seen the file, and it went while we were away.
    # The rest may turn out to be no loss.
    NO_FILE = enum.auto()
    FILE_DELETED = enum.auto()  # It was held open to the end, or is empty.


@dataclass(frozen=True)
class Reading:
    """What became of one pod's files."""

    position: Position
    reached_the_end: bool


@dataclass(frozen=True)
class Shortfall:
    rank: int
    cause: Cause | None
    position: Position | None = None  # None if no pod was seen to have the rank.
    starts_otherwise: bool = False  # The file does not begin as the combined log says that it did.

    @property
    def whole_lines_end(self) -> int:
        """The offset in the rank's own file up to which its lines were read."""
        run = self.position.run if self.position else None
        return run.offset - len(run.last_bytes.rpartition(b"\n")[2]) if run else 0

    @property
    def can_be_filled(self) -> bool:
        """Lines are filled in by their count, which is wrong once the file has begun anew."""
        run = self.position.run if self.position else None
        is_countable = run is None or (
            node_steps.is_first_stream(run.origin) and not run.origin.after_loss
        )
        return is_countable and not self.starts_otherwise


def first_line(data: bytes) -> bytes:
    """Return the start of the first line that is not blank."""
    line = re.search(rb"\S[^\r\n]*", data)
    return line[0][:_COMPARED_BYTES].rstrip() if line else b""


@dataclass(frozen=True)
class Evidence:
    """What was known of the job, apart from its nodes' files."""

    first_lines: Sequence[combined.NodeLine] | None  # of the combined log, if there was one
    saved: Sequence[Bookmark]  # by earlier readings
    lacks_pods: bool
    has_started: bool
    has_ended: bool

    def start_of(self, rank: int) -> bytes:
        lines = [line.data for line in self.first_lines or () if line.rank == rank]
        return first_line(b"\n".join(lines))

    def saved_position(self, rank: int) -> Position | None:
        origins = [each.origin for each in self.saved if each.origin.rank == rank]
        return Position.resuming(origins[-1], self.saved) if origins else None

    def may_be_about_to_begin(self, rank: int) -> bool:
        """If so, a line of it in the combined log may just be newer than our look at its file."""
        if self.has_ended or self.first_lines is None:
            return False
        return not any(line.rank == rank for line in self.first_lines)


def find(ranks: Sequence[int], readings: Sequence[Reading], evidence: Evidence) -> list[Shortfall]:
    by_rank = {reading.position.rank: reading for reading in readings}
    unranked = [reading for reading in readings if reading.position.rank is None]
    a_pod_is_unread = evidence.lacks_pods or not all(each.reached_the_end for each in unranked)
    found = []
    for rank in ranks:
        if reading := by_rank.get(rank):
            cause = _cause(reading, evidence.may_be_about_to_begin(rank))
            starts = {evidence.start_of(rank), first_line(reading.position.run_start or b"")}
            starts_otherwise = len(starts - {b""}) == 2
            if cause or starts_otherwise:
                found.append(Shortfall(rank, cause, reading.position, starts_otherwise))
        elif a_pod_is_unread:
            found.append(Shortfall(rank, Cause.POD_GONE, evidence.saved_position(rank)))
        elif evidence.has_started and not evidence.may_be_about_to_begin(rank):
            found.append(Shortfall(rank, Cause.NO_FILE))
    return found


def lacks_setup(reading: Reading, address: str | None, evidence: Evidence) -> bool:
    """Whether the pod has no setup file with a byte in it, though its setup has printed."""
    files = reading.position.bookmarks.values()
    has_one = any(each.origin.rank is None and each.offset for each in files)
    setups = [line.address for line in evidence.first_lines or () if line.rank is None]
    return reading.reached_the_end and not has_one and address in setups


def _cause(reading: Reading, may_be_about_to_begin: bool) -> Cause | None:
    position = reading.position
    assert position.run
    if not reading.reached_the_end:
        return Cause.POD_GONE
    if any(node_steps.rank_of(name) is not None for name in position.unread):
        return Cause.FILE_GONE
    is_empty = position.run.offset == 0 and node_steps.is_first_stream(position.run.origin)
    if is_empty and not may_be_about_to_begin:
        return Cause.FILE_DELETED
    if any(node_steps.rank_of(name) is not None for name in position.deleted):
        return Cause.FILE_DELETED
    return None


def name_of(rank: int, known: dict[int, str | None], nodes: int) -> str | None:
    """Return the name of the rank's pod.

    The combined log's `worker2` is by address, and may be another pod's.
    """
    if rank in known:
        return known[rank]
    names = {"head", *(f"worker{number}" for number in range(1, nodes))}
    unaccounted = names - set(known.values())
    if len(unaccounted) == 1 and len(known) == nodes - 1:
        return unaccounted.pop()
    return f"rank {rank}"
