"""Breaking our own words into lines for a terminal, which would break them mid-word."""

from __future__ import annotations

import logging
import os
import re
import shutil
import sys

from ..streams import notices

# What may be copied stays on one line: a quoted command, a command that ends the sentence, and a
# word with the flags that place it.
_UNBROKEN = re.compile(
    r"""\s*(?:
        \S*`[^`]*`\S*
        | (?<=:\s)(?:sky|nemo-k8s|kubectl)\s.*
        | \S+(?:\s(?:-n|--job|--task)\s\S+)*
    )""",
    re.VERBOSE,
)
_NOTICE_PREFIX = len("nemo-k8s: ")
_USUAL_WIDTH = 80


def wrapped(line: str, width: int, first_width: int | None = None) -> list[str]:
    """A word that is longer than the width has a line to itself."""
    lines = [""]
    room = width if first_width is None else first_width
    for word in _UNBROKEN.findall(line.rstrip()):
        if lines[-1] and len(lines[-1]) + len(word) > room:
            lines.append(word.lstrip())
            room = width
        else:
            lines[-1] += word
    return lines


def wrap_notices_on_a_terminal() -> None:
    if sys.stderr and sys.stderr.isatty():
        notices.logger.addFilter(_wrap_notice)


def _wrap_notice(record: logging.LogRecord) -> bool:
    width = _width_of_stderr()
    first, *others = record.getMessage().split("\n")
    parts = ["\n  ".join(wrapped(first, width - 2, width - _NOTICE_PREFIX))]
    parts += ["\n    ".join(wrapped(line, width - 4, width)) for line in others]
    record.msg = "\n".join(parts)
    record.args = ()
    return True


def _width_of_stderr() -> int:
    try:
        own = os.get_terminal_size(2)
    except OSError:  # The terminal has hung up.
        return _USUAL_WIDTH
    return shutil.get_terminal_size(own).columns or _USUAL_WIDTH
