"""Text and tables.

Names and messages come from the cluster, so all of it is plain Text, never markup.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.text import Text

from ...model import JobStatus, State
from ...streams import notices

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


def text(value: object, style: str = "") -> Text:
    return Text(notices.printable(str(value)).replace("\n", " "), style)


def show(*rows: Text, wrap: bool = False) -> None:
    """Print on stdout.

    Only prose on a terminal is wrapped, so commands can be copied and pipes get whole lines.
    """
    console = Console(highlight=False)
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
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    excess = sum(widths) + _COLUMN_GAP * (len(widths) - 1) - shutil.get_terminal_size().columns
    widest = max(range(len(widths) - 1), key=widths.__getitem__)
    if sys.stdout.isatty() and 0 < excess <= widths[widest] - len(rows[0][widest]):
        widths[widest] -= excess
    return [_aligned(row, widths) for row in rows]


def _aligned(row: list[Text], widths: list[int]) -> Text:
    line = Text()
    column_start = 0
    for cell, width in zip(row[:-1], widths, strict=False):
        column_start += width + _COLUMN_GAP
        line.append_text(cell)
        line.append(
            " " * (width - len(cell) + _COLUMN_GAP)
            if len(cell) <= width
            else "\n" + " " * column_start
        )
    return line.append_text(row[-1])
