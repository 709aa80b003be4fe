"""One check of the set-up."""

from __future__ import annotations

import shutil
import sys
import textwrap

from ..checks import FAIL, NOTE, OK, Check
from .layout import PLAIN, show, text

_STYLES = {OK: "green", NOTE: "yellow", FAIL: "bold red"}
_NARROWEST = 20


def check(found: Check) -> None:
    start = text(f"{found.result:<5}", _STYLES[found.result]) + text(f"{found.subject:<13}", PLAIN)
    width = shutil.get_terminal_size().columns - len(start) if sys.stdout.isatty() else sys.maxsize
    first, *rest = textwrap.wrap(
        found.detail, max(width, _NARROWEST), break_long_words=False, break_on_hyphens=False
    )
    show(start + text(first, PLAIN), *(text(" " * len(start) + line) for line in rest))
