"""Printing a log inside someone else's program."""

from __future__ import annotations

import sys


def write(data: bytes) -> None:
    if (real := sys.__stdout__) and sys.stdout is real:
        real.flush()
        real.buffer.write(data)
    else:
        # In a notebook, or under Rich's live display, stdout is a stand-in that takes text.
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        sys.stdout.write(data.decode(errors="replace").encode(encoding, "replace").decode(encoding))
    sys.stdout.flush()
