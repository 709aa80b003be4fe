"""The lines of pods that an operator has deleted, from the record.

A source reads the pods that are left, and reports each that is missing as a gap with no container.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeGuard

from ..archive.copies import Copy
from ..kinds.query import LogRequest
from ..model import Chunk, Emit, Gap
from ..model.answers import Quality
from ..model.errors import TrackingError
from .live_log import LiveLog, StoredLog


def read(log: LiveLog, copy: Copy | None, request: LogRequest, emit: Emit) -> Quality | None:
    """Emit the log, then the copy's lines of its missing pods. Only the rest are gaps."""
    if not copy or any(part.origin.file or not part.origin.container for part in copy.parts):
        return log.read(emit)  # It is no copy of containers' logs.
    missing: list[Gap] = []
    shown: set[str] = set()

    def noting(item: Chunk | Gap) -> None:
        if _is_of_a_missing_pod(item):
            missing.append(item)
            return
        if isinstance(item, Chunk) and item.origin.pod:
            shown.add(item.origin.pod)
        emit(item)

    quality = log.read(noting)
    if wanted := [gap for gap in missing if not _is_about(gap, shown)]:
        _emit_kept(wanted, StoredLog(copy, request), emit)
    return quality


def _emit_kept(wanted: Sequence[Gap], kept: StoredLog, emit: Emit) -> None:
    found: set[str] = set()
    caveats: list[Gap] = []  # such as that only the log's tail was kept

    def only_theirs(item: Chunk | Gap) -> None:
        pod = item.pod if isinstance(item, Gap) else item.origin.pod
        is_theirs = pod and any(_is_about(gap, {pod}) for gap in wanted)
        if isinstance(item, Chunk) and pod and is_theirs:
            found.add(pod)
            emit(item)
        elif isinstance(item, Gap) and (not pod or (is_theirs and item.container)):
            caveats.append(item)

    try:
        kept.read(only_theirs)
    except TrackingError as error:
        caveats.append(Gap(f"the kept lines of pods that are gone may stop short: {error}"))
    for gap in [*(caveats if found else []), *(gap for gap in wanted if not _is_about(gap, found))]:
        emit(gap)


def _is_of_a_missing_pod(item: Chunk | Gap) -> TypeGuard[Gap]:
    return isinstance(item, Gap) and bool(item.pod) and not item.container


def _is_about(gap: Gap, pods: set[str]) -> bool:
    """A missing pod may be named without the random end of its name."""
    return any(gap.pod in (pod, pod.rpartition("-")[0]) for pod in pods)
