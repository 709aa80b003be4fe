"""Taking from the head's combined log the lines that a rank's own file did not give. No I/O."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ....model import Chunk, Emit, Gap, Origin
from ....streams.tails import LastLines
from ...query import LogRequest
from . import combined
from .shortfalls import Cause, Shortfall, first_line

_FROM_COMBINED = "the rest is from SkyPilot's combined log, which may lack the end"


class StandIn:
    """Is fed the combined log line by line, and then says what is lost."""

    def __init__(
        self,
        shortfalls: Sequence[Shortfall],
        names: Mapping[int, str | None],
        request: LogRequest,
        emit: Emit,
    ) -> None:
        self._shortfalls = {each.rank: each for each in shortfalls}
        self._names = names
        self._emit = emit
        self._last_lines = None if request.tail is None else LastLines(request.tail)
        self._to_skip: dict[int, int] = {}
        self._has_more: set[int] = set()  # The ranks of which it has more than their own files.
        self._truncated: set[int] = set()
        is_a_tail = request.tail is not None or request.tail_bytes is not None
        for each in shortfalls:
            shown = each.position.run_lines if each.position else 0
            # Of a tail, it is not known which of the rank's lines have been shown.
            if each.can_be_filled and not (is_a_tail and shown):
                self._to_skip[each.rank] = request.count_resumed_lines(each.rank) + shown

    def add(self, raw: bytes) -> None:
        line = combined.parse(raw)
        if line is None or line.rank not in self._shortfalls:
            return
        rank = line.rank
        position = self._shortfalls[rank].position
        if self._shortfalls[rank].starts_otherwise:
            if position and first_line(line.data) == first_line(position.run_start or b""):
                self._truncated.add(rank)  # The file's first line is a later one of the job's.
        elif self._to_skip.get(rank):
            self._to_skip[rank] -= 1
        elif rank in self._to_skip:
            self._has_more.add(rank)
            at = self._shortfalls[rank].whole_lines_end
            origin = Origin(node=self._names[rank], rank=rank, file="combined", stands_in_at=at)
            chunk = Chunk(origin, line.data)
            if self._last_lines:
                self._last_lines.add(chunk)
            else:
                self._emit(chunk)

    def finish(self, cluster: str, was_readable: bool) -> None:
        for chunk in self._last_lines.chunks() if self._last_lines else ():
            self._emit(chunk)
        rest = _FROM_COMBINED if was_readable else "the end is lost"
        if ranks := _listed(self._ranks(Cause.POD_GONE)):
            what = f"the pod of rank {ranks} of {cluster} went before its log was read in full"
            self._emit(Gap(f"{what}; {rest}"))
        if ranks := _listed(self._deleted(was_readable)):
            what = f"the log file of rank {ranks} of {cluster} was deleted or emptied"
            self._emit(Gap(f"{what}; {rest}"))
        for rank in sorted(self._truncated):
            position = self._shortfalls[rank].position
            what = f"the log file of rank {rank} of {cluster} was truncated"
            self._emit(
                Gap(
                    f"{what}; `sky logs --tail 0` has its start",
                    position.pod.pod if position else None,
                )
            )

    def _deleted(self, was_readable: bool) -> set[int]:
        """A rank with no file and no line in the combined log has not begun.

        With neither log, there is no telling.
        """
        suspects = self._ranks(Cause.NO_FILE) | self._ranks(Cause.FILE_DELETED)
        unchecked = set() if was_readable else self._ranks(Cause.NO_FILE)
        return self._ranks(Cause.FILE_GONE) | (suspects & self._has_more) | unchecked

    def _ranks(self, cause: Cause) -> set[int]:
        return {rank for rank, each in self._shortfalls.items() if each.cause is cause}


def _listed(ranks: set[int]) -> str:
    return ", ".join(map(str, sorted(ranks)))
