"""Collapsing a progress bar's updates to the last. No I/O."""

from __future__ import annotations

import math

from .lines import LONGEST_LINE

# A bar's newline may be hours away, so a follower is shown where it stands.
SNAPSHOT_SECONDS = 10.0


def last_update(line: bytes) -> bytes:
    """Return what follows the last `\\r` that has text after it, so that CRLF is no update."""
    text = line.removesuffix(b"\n").rstrip(b"\r")
    ending = line[len(text) :]
    if ending.startswith(b"\r"):
        ending = b"\r" + ending.lstrip(b"\r")
    return text[text.rfind(b"\r") + 1 :] + ending


class Collapser:
    """Takes one stream's lines and pieces of lines, and holds only the latest update of a bar."""

    def __init__(self) -> None:
        self._held = b""
        self._shown = b""
        self._shown_at = -math.inf

    def add(self, piece: bytes) -> bytes:
        """Return the line if it is now whole, or too long to hold."""
        self._held = last_update(self._held + piece)
        is_due = self._held.endswith(b"\n") or len(self._held) >= LONGEST_LINE
        return self.flush() if is_due else b""

    def snapshot(self, now: float) -> bytes:
        """Return the latest update as a line of its own, unless one was shown just before."""
        update = self._held.rstrip(b"\r")
        if not update.strip() or update == self._shown or now - self._shown_at < SNAPSHOT_SECONDS:
            return b""
        self._shown = update
        self._shown_at = now
        return update + b"\n"

    def flush(self) -> bytes:
        line = self._held
        was_shown = self._shown and self._shown == line.rstrip(b"\r\n")
        self._held = b""
        self._shown = b""
        return b"" if was_shown else line
