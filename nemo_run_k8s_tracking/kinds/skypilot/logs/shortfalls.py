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


def find(
    ranks: Sequence[int],
    readings: Sequence[Reading],
    first_lines: Sequence[combined.NodeLine],
    *,
    lacks_pods: bool,
    has_started: bool,
) -> list[Shortfall]:
    by_rank = {reading.position.rank: reading for reading in readings}
    a_pod_is_unread = lacks_pods or any(
        not each.reached_the_end and each.position.rank is None for each in readings
    )
    found = []
    for rank in ranks:
        if reading := by_rank.get(rank):
            expected = first_line(
                b"\n".join(line.data for line in first_lines if line.rank == rank)
            )
            start = first_line(reading.position.run_start or b"")
            starts_otherwise = bool(start and expected and start != expected)
            if (cause := _cause(reading)) or starts_otherwise:
                found.append(Shortfall(rank, cause, reading.position, starts_otherwise))
        elif a_pod_is_unread:
            found.append(Shortfall(rank, Cause.POD_GONE))
        elif has_started:
            found.append(Shortfall(rank, Cause.NO_FILE))
    return found


def _cause(reading: Reading) -> Cause | None:
    position = reading.position
    assert position.run
    if not reading.reached_the_end:
        return Cause.POD_GONE
    if any(node_steps.rank_of(name) is not None for name in position.unread):
        return Cause.FILE_GONE
    is_empty = position.run.offset == 0 and node_steps.is_first_stream(position.run.origin)
    if is_empty or any(node_steps.rank_of(name) is not None for name in position.deleted):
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
    return (
        unaccounted.pop() if len(unaccounted) == 1 and len(known) == nodes - 1 else f"rank {rank}"
    )
