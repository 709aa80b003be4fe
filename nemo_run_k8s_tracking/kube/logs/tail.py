"""The end of a container's log, measured in true lines or in bytes, and across a restart.

`tailLines` counts the node's records, of which a long line has many, and there is no request for
the last bytes. So we ask for a few records, and for more until they are enough or are all there is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ...model.errors import RejectedError
from ...streams import retry
from .cursor import Cursor, KubeletError, Piece, PlaceLost
from .follower import Container
from .options import LARGEST_COUNT, LogOptions
from .reader import Endpoint, Reader

_RECORD_BYTES = 16 << 10
_LEAST_GROWTH = 2
_MOST_GROWTH = 16
_MARGIN = 1.2


@dataclass(frozen=True)
class Tail:
    pieces: list[Piece]  # one line, or part of one, in each
    cursor: Cursor  # after the last line
    current_run_is_empty: bool
    lacks_a_run: bool  # It should reach into a run that the node has dropped.

    def batches(self) -> Iterator[list[Piece]]:
        """Yield the pieces in groups, in each of which only the last line may be unfinished."""
        batch: list[Piece] = []
        for piece in self.pieces:
            batch.append(piece)
            if not piece.data.endswith(b"\n"):
                yield batch
                batch = []
        if batch:
            yield batch


def read_tail(endpoint: Endpoint, container: Container, budget: retry.Budget) -> Tail:
    options = endpoint.options
    pieces, cursor = _end_of_file(endpoint, budget, previous=options.previous, later=[])
    current_run_is_empty = not pieces
    first_run = container.restarts
    if options.every_run and container.oldest_run_kept < first_run and not _enough(pieces, options):
        try:
            earlier, earlier_cursor = _end_of_file(endpoint, budget, previous=True, later=pieces)
        except (KubeletError, RejectedError):
            pass  # The node has removed that container already.
        else:
            if _comes_before(earlier, pieces):
                first_run -= 1
                cursor = cursor if pieces else earlier_cursor
                pieces = _joined(earlier, pieces)
    lacks_a_run = options.every_run and first_run > 0 and not _enough(pieces, options)
    return Tail(_last(pieces, options), cursor, current_run_is_empty, lacks_a_run)


def _end_of_file(
    endpoint: Endpoint, budget: retry.Budget, previous: bool, later: list[Piece]
) -> tuple[list[Piece], Cursor]:
    """Return as much of a file as makes the tail, together with `later`."""
    options = endpoint.options
    records = _fewest_records(options)
    perhaps_all: list[Piece] = []
    while True:
        blocks: list[Piece] = []
        reader = Reader(endpoint, blocks.extend)
        try:
            reader.read(budget, previous, tail=records)
        except PlaceLost:
            continue  # It was rotated just now.
        pieces = [piece for block in blocks for piece in block.split()]
        # The first line does not count, since it may be only the end of one.
        enough = _enough(pieces + later, options, spare_lines=1)
        if enough or not pieces or _begins_with(pieces, perhaps_all):
            return pieces, reader.cursor
        perhaps_all = pieces if _line_count(pieces) < records else []
        records = math.ceil(records * _growth(pieces, options))


def _fewest_records(options: LogOptions) -> int:
    counts = []
    if options.tail is not None:
        counts.append(options.tail)
    if options.tail_bytes is not None:
        counts.append(options.tail_bytes // _RECORD_BYTES)
    return min(counts) + 1


def _growth(pieces: list[Piece], options: LogOptions) -> float:
    ratios: list[float] = [_MOST_GROWTH]
    if options.tail is not None:
        ratios.append(_MARGIN * min(options.tail + 1, LARGEST_COUNT) / max(_line_count(pieces), 1))
    if options.tail_bytes is not None:
        ratios.append(_MARGIN * options.tail_bytes / _size(pieces))
    return max(min(ratios), _LEAST_GROWTH)


def _enough(pieces: list[Piece], options: LogOptions, spare_lines: int = 0) -> bool:
    if options.tail is not None and _line_count(pieces) >= options.tail + spare_lines:
        return True
    return options.tail_bytes is not None and _size(pieces) >= options.tail_bytes


def _last(pieces: list[Piece], options: LogOptions) -> list[Piece]:
    start = len(pieces)
    line_count = 0
    size = 0
    while start and line_count != options.tail:
        if options.tail_bytes is not None and size >= options.tail_bytes:
            break
        start -= 1
        size += len(pieces[start].data)
        if pieces[start].starts_line:
            line_count += 1
    return pieces[start:]


def _begins_with(pieces: list[Piece], start: list[Piece]) -> bool:
    return (
        bool(start)
        and pieces[0].stamps == start[0].stamps
        and _data(pieces).startswith(_data(start))
    )


def _comes_before(earlier: list[Piece], later: list[Piece]) -> bool:
    """If the container has restarted again, its previous run is the one that we have read."""
    return not (earlier and later) or earlier[-1].time < later[0].time


def _joined(earlier: list[Piece], later: list[Piece]) -> list[Piece]:
    if earlier and later and not earlier[-1].data.endswith(b"\n"):
        return [*earlier, Piece(b"\n", earlier[-1].stamps, False), *later]
    return earlier + later


def _line_count(pieces: list[Piece]) -> int:
    return sum(piece.starts_line for piece in pieces)


def _size(pieces: list[Piece]) -> int:
    return sum(len(piece.data) for piece in pieces)


def _data(pieces: list[Piece]) -> bytes:
    return b"".join(piece.data for piece in pieces)
