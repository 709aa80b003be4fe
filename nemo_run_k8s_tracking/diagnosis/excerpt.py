"""The parts of a log that can show a failure: its end, and what is around each traceback.

Gigabytes can go by, so a block is only searched for a few words. Lines are read afterwards, and
only in the blocks that were kept.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

_BLOCK_BYTES = 16 << 10
_LAST_BLOCKS = 3
_NOTABLE_WORDS = (b"Traceback", b"exitcode", b"Watchdog")
# A job's logs share these. Past its share, a log loses its earliest blocks.
_BYTES_FOR_A_JOB = 48 << 20
_LINES_FOR_A_JOB = 192_000
_MOST_SHARES = 64


@dataclass(frozen=True)
class Block:
    first_line: int
    data: bytes
    is_notable: bool

    @property
    def lines(self) -> int:
        return self.data.count(b"\n") + self.data.count(b"\r")


class Excerpt:
    """Takes bytes that are cut anywhere. It is one of `logs` that are diagnosed together."""

    def __init__(self, logs: int = 1) -> None:
        self.size = 0
        shares = min(max(1, logs), _MOST_SHARES)
        self._free_bytes = _BYTES_FOR_A_JOB // shares
        self._free_lines = _LINES_FOR_A_JOB // shares
        self._held = b""
        self._next_line = 1
        self._last: deque[Block] = deque()
        self._kept: deque[Block] = deque()
        self._follows_a_notable = False

    def add(self, data: bytes) -> None:
        self.size += len(data)
        data = self._held + data
        start = 0
        while len(data) - start >= _BLOCK_BYTES:
            end = _end_of_block(data, start)
            self._add_block(data[start:end])
            start = end
        self._held = data[start:]

    def skip(self, data: bytes) -> None:
        """Count its lines, and keep none."""
        self.size += len(data)
        self._next_line += data.count(b"\n")

    def finish(self) -> list[Block]:
        self._add_block(self._held)
        self._held = b""
        while self._last:
            self._keep(self._last.popleft())
        return list(self._kept)

    def _add_block(self, data: bytes) -> None:
        is_notable = any(word in data for word in _NOTABLE_WORDS)
        self._last.append(Block(self._next_line, data, is_notable))
        self._next_line += data.count(b"\n")
        if len(self._last) > _LAST_BLOCKS:
            block = self._last.popleft()
            if self._follows_a_notable or block.is_notable or self._last[0].is_notable:
                self._keep(block)
            self._follows_a_notable = block.is_notable

    def _keep(self, block: Block) -> None:
        self._kept.append(block)
        self._free_bytes -= len(block.data)
        self._free_lines -= block.lines
        while len(self._kept) > 1 and min(self._free_bytes, self._free_lines) < 0:
            dropped = self._kept.popleft()
            self._free_bytes += len(dropped.data)
            self._free_lines += dropped.lines


def _end_of_block(data: bytes, start: int) -> int:
    """A block ends after a line if it can, or else after a progress bar's drawing."""
    limit = start + _BLOCK_BYTES
    for ending in (b"\n", b"\r"):
        if (found := data.rfind(ending, start, limit)) >= 0:
            return found + 1
    return limit
