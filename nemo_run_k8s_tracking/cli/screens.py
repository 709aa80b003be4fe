"""What people see. Names and messages come from the cluster, so all of it is plain Text, never markup."""

from __future__ import annotations

import contextlib
import re
import shutil
import sys
import textwrap
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from ..model import JobStatus, LogLine, PodStatus, State, times
from ..sources.base import MANAGED, SKYPILOT, target_of
from ..streams import notices

_STYLES = {
    State.PENDING: "yellow",
    State.STARTING: "yellow",
    State.RUNNING: "cyan",
    State.SUCCEEDED: "green",
    State.FAILED: "bold red",
    State.CANCELLED: "magenta",
    State.UNKNOWN: "bold yellow",
}
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LOOKS_LIKE_AN_ERROR = re.compile(r"error|exception|traceback|fatal|killed", re.IGNORECASE)
_NODES_SHOWN = 3


def text(value: object, style: str = "") -> Text:
    return Text(notices.printable(str(value)).replace("\n", " "), style)


def show(*rows: Text, wrap: bool = False) -> None:
    """Print on stdout. Only prose on a terminal is wrapped, so commands can be copied and pipes get whole lines."""
    console = Console(highlight=False)
    console.print(Text("\n").join(rows), soft_wrap=not (wrap and sys.stdout.isatty()))


def state(status: JobStatus) -> Text:
    unsure = not status.confirmed and status.state is not State.UNKNOWN
    detail = [status.reason] * (status.reason not in (None, "NonZeroExit", "Cancelled"))
    detail += [f"exit code {status.exit_code}"] * bool(status.exit_code) + ["unconfirmed"] * unsure
    return text(status.state, _STYLES[status.state]) + text(
        f" ({', '.join(map(str, detail))})" if detail else "", "not bold default"
    )


def status(job: JobStatus) -> None:
    now = time.time()
    ran = (
        f"{times.age((job.ended_at or now) - job.started_at)}"
        if job.started_at and (job.ended_at or not job.finished)
        else None
    )
    title = (
        f"job {job.job_id} of {job.cluster}"
        if job.kind == SKYPILOT and job.job_id
        else target_of(job.kind, job.cluster, job.job_id)
    )
    facts = {
        "Job": title + (f" ({job.name})" if job.name and job.name != job.cluster else ""),
        "Namespace": job.namespace,
        "User": job.user,
        "Submitted": job.submitted_at
        and f"{times.rfc3339(job.submitted_at)} ({times.age(now - job.submitted_at)} ago)",
        "Ran for": ran,
        "Recoveries" if job.kind == MANAGED else "Restarts": job.restarts,
        "Source": job.source,
    }
    show(state(job))
    show(text(job.message), Text(), wrap=True)
    show(*columns([[text(f"{label}:", "dim"), text(value)] for label, value in facts.items() if value]))
    if job.pods:
        show(Text(), *table(("POD", "PHASE", "CONTAINERS"), map(_pod_row, job.pods)))
    if job.notes:
        show(Text(), *(text(note, "yellow") for note in job.notes))


def _pod_row(pod: PodStatus) -> list[Text]:
    def describe(name: str, state: str, reason: str | None, code: int | None) -> str:
        return f"{name} {reason or state}" + (f" ({code})" if code else "")

    containers = ", ".join(describe(each.name, each.state, each.reason, each.exit_code) for each in pod.containers)
    return [text(pod.name), text("Terminating" if pod.terminating else pod.phase), text(containers or "-")]


def last_lines(log: Iterable[LogLine]) -> None:
    """SkyPilot does not record which node failed, so the nodes whose lines look like an error come first."""
    by_node = defaultdict(list)
    for line in log:
        by_node[line.node].append(_COLOUR_CODE.sub("", line.text).rpartition("\r")[2][:500])
    nodes = sorted(by_node, key=lambda node: not _LOOKS_LIKE_AN_ERROR.search(" ".join(by_node[node])))
    for node in nodes[:_NODES_SHOWN]:
        show(Text(), text(f"Last lines of {node or 'the log'}:", "dim"), *(text(f"  {line}") for line in by_node[node]))
    if len(nodes) > _NODES_SHOWN:
        show(Text(), text(f"`nemo-k8s logs --tail 10` shows the other {len(nodes) - _NODES_SHOWN} nodes too.", "dim"))


def listing(jobs: Sequence[JobStatus], with_namespace: bool) -> None:
    now, rows = time.time(), []
    latest = {(job.namespace, job.pods[:1]): job for job in jobs}
    for job in jobs:
        idle = job.idle_gpus and latest[job.namespace, job.pods[:1]] is job
        cells = [
            job.namespace,
            target_of(job.kind, job.cluster, job.job_id),
            job.job_id if job.kind == SKYPILOT else None,
            job.user,
            len(job.pods),
        ]
        gpus = text(f"{job.idle_gpus} idle", "bold yellow") if idle else text(sum(pod.gpus for pod in job.pods) or "-")
        since = job.submitted_at or min((pod.created_at for pod in job.pods if pod.created_at), default=None)
        word = "controller" if job.reason == "Controller" else f"{job.state}{'' if job.confirmed else '?'}"
        row = [
            *(text(cell or "-") for cell in cells),
            gpus,
            text(times.age(now - since) if since else "-"),
            text(word, _STYLES[job.state]),
        ]
        rows.append(row[not with_namespace :])
    show(*table(("NAMESPACE", "TARGET", "JOB", "USER", "NODES", "GPUS", "AGE", "STATE")[not with_namespace :], rows))
    if any(not job.confirmed and job.reason != "Controller" for job in jobs):
        notices.say("? marks a state that is inferred; `nemo-k8s status TARGET` says why")
    if idle_gpus := sum(job.idle_gpus for job in latest.values()):
        notices.say(f"{idle_gpus} GPU(s) have no job left to run; `sky down TARGET` frees them")


def check(result: Text, subject: str, detail: str) -> None:
    start = result + text(f"{'':{5 - len(result)}}{subject:<13}", "not bold default")
    width = shutil.get_terminal_size().columns - len(start) if sys.stdout.isatty() else sys.maxsize
    first, *rest = textwrap.wrap(detail, max(width, 20), break_long_words=False, break_on_hyphens=False)
    show(start + text(first, "not bold default"), *(text(" " * len(start) + line) for line in rest))


def table(headings: Sequence[str], rows: Iterable[list[Text]]) -> list[Text]:
    return columns([[text(heading, "bold") for heading in headings], *rows])


def columns(rows: list[list[Text]]) -> list[Text]:
    """Align cells as kubectl does. A name is never cut: where a row is too wide, the widest cell gets its own line."""
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    excess = sum(widths) + 2 * (len(widths) - 1) - shutil.get_terminal_size().columns
    widest = max(range(len(widths) - 1), key=widths.__getitem__)
    if sys.stdout.isatty() and 0 < excess <= widths[widest] - len(rows[0][widest]):
        widths[widest] -= excess
    aligned = []
    for row in rows:
        line = Text()
        for index, (cell, width) in enumerate(zip(row[:-1], widths, strict=False)):
            fits = len(cell) <= width
            line.append_text(cell).append(
                " " * (width - len(cell) + 2) if fits else "\n" + " " * sum(each + 2 for each in widths[: index + 1])
            )
        aligned.append(line.append_text(row[-1]))
    return aligned


@contextlib.contextmanager
def live_state() -> Iterator[Callable[[JobStatus], None]]:
    """Yield a function that shows readings: in one live line on a terminal, and else a line for each change."""
    if not sys.stderr.isatty():
        once = notices.Once()
        yield lambda job: None if job.finished else once.say(f"{state(job).plain}: {job.message}")
        return
    from rich.progress import Progress, RenderableColumn, SpinnerColumn, TimeElapsedColumn

    words = RenderableColumn(Text("asking"))

    def update(job: JobStatus) -> None:
        words.renderable = state(job) + text(f"  {job.message}", "not bold default")

    with Progress(
        SpinnerColumn(), TimeElapsedColumn(), words, console=Console(stderr=True), transient=True, refresh_per_second=2
    ) as progress:
        progress.add_task("", total=None)
        yield update


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int], None]]:
    """Yield a function that takes the bytes saved so far. A growing log has no total, so the bar pulses."""
    if not sys.stderr.isatty():
        yield lambda size: None
        return
    from rich.progress import BarColumn, FileSizeColumn, Progress, TimeElapsedColumn, TransferSpeedColumn

    parts = "Saving", BarColumn(), FileSizeColumn(), TransferSpeedColumn(), TimeElapsedColumn()
    with Progress(*parts, console=Console(stderr=True), transient=True, refresh_per_second=4) as progress:
        task = progress.add_task("", total=None)
        yield lambda size: progress.update(task, completed=size)
