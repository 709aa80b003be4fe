"""Text and tables.

Names and messages come from the cluster, so all of it is plain Text, never markup.
"""

from __future__ import annotations

import contextlib
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from ...model import JobStatus, State
from ...streams import notices
from .. import wrapping
from ..exit_codes import BROKEN_PIPE

PLAIN = "not bold default"
STATE_STYLES = {
    State.PENDING: "yellow",
    State.STARTING: "yellow",
    State.RUNNING: "cyan",
    State.SUCCEEDED: "green",
    State.FAILED: "bold red",
    State.CANCELLED: "magenta",
    State.UNKNOWN: "bold yellow",
}
_COLUMN_GAP = 2
_NARROWEST = 20


class Screen(Console):
    def on_broken_pipe(self) -> None:
        """Exit with our code for it, and not with Rich's."""
        with contextlib.suppress(SystemExit):
            super().on_broken_pipe()
        raise SystemExit(BROKEN_PIPE)


def width() -> int:
    """Return the terminal's. A pipe has room for any line."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize


def text(value: object, style: str = "") -> Text:
    return Text(notices.printable(str(value)).replace("\n", " "), style)


def show(*rows: Text, wrap: bool = False) -> None:
    """Print on stdout.

    Only prose on a terminal is wrapped, so commands can be copied and pipes get whole lines.
    """
    console = Screen(highlight=False)
    console.print(Text("\n").join(rows), soft_wrap=not (wrap and sys.stdout.isatty()))


def state(status: JobStatus) -> Text:
    details = []
    if status.reason and status.reason not in ("NonZeroExit", "Cancelled"):
        details.append(status.reason)
    if status.exit_code:
        details.append(f"exit code {status.exit_code}")
    if not status.confirmed and status.state is not State.UNKNOWN:
        details.append("unconfirmed")
    word = text(status.state, STATE_STYLES[status.state])
    return word + text(f" ({', '.join(details)})", PLAIN) if details else word


def table(headings: Sequence[str], rows: Iterable[list[Text]]) -> list[Text]:
    return columns([[text(heading, "bold") for heading in headings], *rows])


def columns(rows: list[list[Text]]) -> list[Text]:
    """Align cells as kubectl does.

    A name is never cut: where a row is too wide, the widest cell gets its own line.
    """
    widths = widths_of(rows)
    excess = span(widths) - width()
    widest = max(range(len(widths) - 1), key=widths.__getitem__)
    if 0 < excess <= widths[widest] - rows[0][widest].cell_len:
        widths[widest] -= excess
    return [aligned(row, widths) for row in rows]


def widths_of(rows: Iterable[list[Text]]) -> list[int]:
    return [max(cell.cell_len for cell in column) for column in zip(*rows, strict=True)]


def span(widths: Sequence[int]) -> int:
    """Return the width of a table with those columns."""
    return sum(widths) + _COLUMN_GAP * (len(widths) - 1)


def aligned(row: list[Text], widths: Sequence[int]) -> Text:
    line = Text()
    column_start = 0
    for cell, room in zip(row[:-1], widths, strict=False):
        column_start += room + _COLUMN_GAP
        line.append_text(cell)
        spare = room - cell.cell_len
        line.append(" " * (spare + _COLUMN_GAP) if spare >= 0 else "\n" + " " * column_start)
    return line.append_text(row[-1])


def flowed(parts: Iterable[Text], indent: str = "", later_indent: str = "") -> list[Text]:
    """Put as many parts on a line as fit, and break none."""
    room = width()
    lines: list[Text] = []
    for part in parts:
        if lines and lines[-1].cell_len + _COLUMN_GAP + part.cell_len <= room:
            lines[-1].append(" " * _COLUMN_GAP).append_text(part)
        else:
            lines.append(Text(later_indent if lines else indent).append_text(part))
    return lines


def hanging(start: Text, words: object, style: str = "") -> list[Text]:
    """Return the words after the start. On a terminal, those that do not fit go under the first."""
    first, *rest = wrapping.wrapped(text(words).plain, max(width() - start.cell_len, _NARROWEST))
    indent = " " * start.cell_len
    return [Text.assemble(start, (first, style)), *(Text(indent + line, style) for line in rest)]


def facts(values: Mapping[str, object]) -> list[Text]:
    """Return each value after its label."""
    room = max(map(len, values)) + len(":") + _COLUMN_GAP
    starts = {label: text(f"{label}:".ljust(room), "dim") for label in values}
    return [line for label, value in values.items() for line in hanging(starts[label], value)]
