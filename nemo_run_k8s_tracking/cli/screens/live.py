"""Progress on stderr, while a command blocks."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.text import Text

from ...model import JobStatus
from ...streams import notices
from .layout import PLAIN, state, text


@contextlib.contextmanager
def live_state() -> Iterator[Callable[[JobStatus], None]]:
    """Yield a function that shows readings: live on a terminal, else a line for each change."""
    if not sys.stderr.isatty():
        once = notices.Once()
        yield lambda job: None if job.finished else once.say(f"{state(job).plain}: {job.message}")
        return
    from rich.progress import Progress, RenderableColumn, SpinnerColumn, TimeElapsedColumn

    words = RenderableColumn(Text("asking"))

    def update(job: JobStatus) -> None:
        words.renderable = state(job) + text(f"  {job.message}", PLAIN)

    with Progress(
        SpinnerColumn(),
        TimeElapsedColumn(),
        words,
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=2,
    ) as progress:
        progress.add_task("", total=None)
        yield update


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the bytes saved so far.

    A growing log has no total, so the bar pulses.
    """
    if not sys.stderr.isatty():
        yield lambda size: None
        return
    from rich.progress import (
        BarColumn,
        FileSizeColumn,
        Progress,
        TimeElapsedColumn,
        TransferSpeedColumn,
    )

    parts = "Saving", BarColumn(), FileSizeColumn(), TransferSpeedColumn(), TimeElapsedColumn()
    with Progress(
        *parts, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as progress:
        task = progress.add_task("", total=None)
        yield lambda size: progress.update(task, completed=size)
