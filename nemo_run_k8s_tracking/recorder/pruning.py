"""Retention: by a recorder as it runs, and by hand."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass

from ..archive import retention
from ..archive.retention import Held
from .catalog import Catalog, Entry


@dataclass(frozen=True)
class Limits:
    keep_seconds: float | None = None
    max_bytes: int | None = None


class Pruner:
    def __init__(self, catalog: Catalog, limits: Limits) -> None:
        self._catalog = catalog
        self._limits = limits
        self._final_sizes: dict[Entry, int] = {}

    @property
    def cutoff(self) -> float | None:
        """Jobs that finished before this time are not kept."""
        keep = self._limits.keep_seconds
        return None if keep is None else time.time() - keep

    def choose(self) -> dict[Held, Entry]:
        entries = {self._held(entry): entry for entry in self._catalog}
        chosen = retention.to_remove(entries, self.cutoff, self._limits.max_bytes)
        return {held: entries[held] for held in chosen}

    def remove(self, chosen: dict[Held, Entry]) -> None:
        """Raises OSError."""
        self._forget(chosen.values())
        if chosen:
            retention.remove(chosen)

    def forget_deleted(self) -> None:
        """Someone else may have pruned."""
        self._forget([entry for entry in self._catalog if entry.is_done and not entry.job.exists])

    def _forget(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            self._catalog.forget(entry)
            self._final_sizes.pop(entry, None)

    def _held(self, entry: Entry) -> Held:
        is_finished = entry.is_done and not (entry.notes and entry.notes.messages)
        if self._limits.max_bytes is None:
            size = 0
        elif is_finished:
            size = self._final_sizes.get(entry) or retention.size_of(entry.job)
            self._final_sizes[entry] = size
        else:
            size = retention.size_of(entry.job)
        return Held(entry.job, size, _finished_at(entry) if is_finished else None)


def _finished_at(entry: Entry) -> float | None:
    if entry.status and entry.status.ended_at:
        return entry.status.ended_at
    with contextlib.suppress(FileNotFoundError):
        return entry.job.folder.stat().st_mtime
    return None
