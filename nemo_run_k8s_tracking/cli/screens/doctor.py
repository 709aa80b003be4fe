"""One check of the set-up."""

from __future__ import annotations

from ..checks import FAIL, NOTE, OK, Check
from .layout import PLAIN, hanging, show, text

_STYLES = {OK: "green", NOTE: "yellow", FAIL: "bold red"}


def check(found: Check) -> None:
    start = text(f"{found.result:<5}", _STYLES[found.result]) + text(f"{found.subject:<13}", PLAIN)
    show(*hanging(start, found.detail))
