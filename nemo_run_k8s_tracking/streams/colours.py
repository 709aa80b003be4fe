"""Terminal escapes in a job's output. No I/O."""

from __future__ import annotations

import re

_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


def without_colours(text: str) -> str:
    return _ESCAPE.sub("", text)
