"""The table of all jobs.

A job is one row wherever that fits, and always in a pipe. An experiment's id alone takes half of 80
columns, and is never cut. So on a narrow terminal the names stand on a line of their own, above the
rows that share them.
"""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rich.text import Text

from ...kinds import registry
from ...model import JobStatus, times
from ...tracking.listing import Listing
from ...tracking.stored_listing import submitted_at
from . import layout, progress
from .layout import STATE_STYLES, text

Row = dict[str, Text]  # It has only the cells that are known.

_ALWAYS = ("TARGET", "JOB", "TASK", "USER", "STATE", "AGE", "DURATION", "GPUS")
_WIDE = ("LOSS", "STEP-TIME", "TIME-LEFT", "LAST-OUTPUT", "NODES", "REASON", "EXIT-CODE", "SOURCE")
# How each name is written on the line above its rows.
_NAMES = {"TARGET": "", "NAMESPACE": "-n ", "EXPERIMENT": "experiment ", "RECORDING": ""}
_INDENT = "  "
_DETAILS_INDENT = " " * 7
_UNKNOWN = Text("-")
_CONTROLLER = "Controller"


@dataclass(frozen=True)
class View:
    all_namespaces: bool
    include_gone: bool
    is_wide: bool

    @property
    def headings(self) -> list[str]:
        """Return every column that it may have."""
        namespace = ["NAMESPACE"] if self.all_namespaces else []
        wide = _WIDE if self.is_wide else ()
        recording = ["RECORDING"] if self.include_gone else []
        return [*namespace, *_ALWAYS, "STEP", *wide, *recording, "EXPERIMENT"]


def lines(jobs: Sequence[JobStatus], view: View) -> list[Text]:
    rows = rows_of(jobs)
    headings = [each for each in view.headings if view.is_wide or _says_something(each, rows)]
    flat = grid(headings, rows)
    widths = layout.widths_of(flat)
    if layout.span(widths) <= layout.width():
        return [layout.aligned(cells, widths) for cells in flat]
    return _grouped(headings, rows, view)


def foot(listing: Listing, view: View) -> list[str]:
    if not listing.jobs:
        return [_why_empty(listing, view)]
    remarks = []
    if any(not job.confirmed and job.reason != _CONTROLLER for job in listing.jobs):
        remarks.append("? marks an inferred state; `nemo-k8s status TARGET` says why")
    if holders := _holders_of_idle_gpus(listing.jobs):
        idle = _counted(sum(job.idle_gpus for job in holders), "idle GPU")
        clusters = _counted(len(holders), "cluster")
        remarks.append(f"{idle} in {clusters}; `sky down TARGET` frees a cluster's")
    return remarks


def rows_of(jobs: Sequence[JobStatus]) -> list[Row]:
    holders = set(map(id, _holders_of_idle_gpus(jobs)))
    now = time.time()
    return [_row(job, now, shows_idle_gpus=id(job) in holders) for job in jobs]


def grid(headings: Sequence[str], rows: Iterable[Row]) -> list[list[Text]]:
    """Return the headings, and then each row's cells."""
    cells = [[row.get(heading, _UNKNOWN) for heading in headings] for row in rows]
    return [[text(heading, "bold") for heading in headings], *cells]


def _row(job: JobStatus, now: float, shows_idle_gpus: bool) -> Row:
    kind = registry.get(job.kind)
    submitted = submitted_at(job)
    gpus = sum(pod.gpus for pod in job.pods)
    values = {
        "NAMESPACE": job.namespace,
        "TARGET": kind.target(job.cluster, job.job_id),
        "JOB": kind.has_job_ids and job.job_id,
        # NeMo Run names a SkyPilot job after its task.
        "TASK": job.task or (job.job_id and job.name),
        "USER": job.user,
        "AGE": submitted and times.age(now - submitted),
        "DURATION": progress.duration(job),
        "GPUS": None if job.finished else gpus,
        "NODES": len(job.pods),
        "REASON": job.reason,
        "EXIT-CODE": job.exit_code,
        "SOURCE": job.source,
        # A job whose pods are gone may share its name with a later one.
        "RECORDING": job.recording and not job.pods and f"recorded/{job.recording}",
        "EXPERIMENT": job.experiment,
        **{label.upper().replace(" ", "-"): part for label, part in progress.parts(job).items()},
    }
    row = {heading: text(value) for heading, value in values.items() if value}
    row["STATE"] = text(_state_word(job), STATE_STYLES[job.state])
    if shows_idle_gpus:
        row["GPUS"] = text(f"{job.idle_gpus} idle", "bold yellow")
    return row


def _state_word(job: JobStatus) -> str:
    if job.reason == _CONTROLLER:
        return "controller"
    return str(job.state) if job.confirmed else f"{job.state}?"


def _holders_of_idle_gpus(jobs: Sequence[JobStatus]) -> list[JobStatus]:
    """Jobs that ran in the same pods all have their idle GPUs, which are shown with the last."""
    idle = sorted((job for job in jobs if job.idle_gpus), key=lambda job: job.job_id or 0)
    return list({(job.namespace, job.pods[:1]): job for job in idle}.values())


def _says_something(heading: str, rows: Sequence[Row]) -> bool:
    return heading in _ALWAYS or any(_is_news(heading, row) for row in rows)


def _is_news(heading: str, row: Row) -> bool:
    """By default a cluster is named after its experiment."""
    is_repeat = heading == "EXPERIMENT" and row.get(heading) == row["TARGET"]
    return heading in row and not is_repeat


def _grouped(headings: Sequence[str], rows: Sequence[Row], view: View) -> list[Text]:
    names = [heading for heading in _NAMES if heading in headings]
    others = [heading for heading in headings if heading not in _NAMES]
    columns = _fitting([each for each in others if each not in _WIDE], rows)
    details = [heading for heading in others if heading not in columns] if view.is_wide else []
    cells = grid(columns, rows)
    widths = layout.widths_of(cells)
    heading_line, *row_lines = (Text(_INDENT) + layout.aligned(each, widths) for each in cells)

    shown = [text("TARGET", "bold"), heading_line]
    pairs = zip(rows, row_lines, strict=True)
    for title, group in itertools.groupby(pairs, lambda pair: _title(pair[0], names)):
        shown += layout.flowed(title, later_indent=_INDENT * 2)
        for row, line in group:
            shown += [
                line,
                *layout.flowed(_details(row, details), _DETAILS_INDENT, _DETAILS_INDENT),
            ]
    return shown


def _fitting(headings: Sequence[str], rows: Sequence[Row]) -> list[str]:
    """Leave out what a row can best do without, until the rest fits."""
    widths = dict(zip(headings, layout.widths_of(grid(headings, rows)), strict=True))
    for heading in ("STEP", "USER", "AGE"):
        if len(_INDENT) + layout.span(list(widths.values())) > layout.width():
            widths.pop(heading, None)
    return list(widths)


def _title(row: Row, names: Sequence[str]) -> list[Text]:
    return [
        Text.assemble((_NAMES[name], "dim"), (row[name].plain, "bold" if name == "TARGET" else ""))
        for name in names
        if _is_news(name, row)
    ]


def _details(row: Row, headings: Sequence[str]) -> list[Text]:
    return [
        Text.assemble((f"{heading.lower().replace('-', ' ')}: ", "dim"), row[heading])
        for heading in headings
        if heading in row
    ]


def _why_empty(listing: Listing, view: View) -> str:
    if listing.filtered_out:
        hint = "" if view.include_gone else "; --all adds those that are gone"
        return f"the filters leave none of {_counted(len(listing.filtered_out), 'job')}{hint}"
    if view.all_namespaces:
        return "no jobs in any namespace"
    return "no jobs in this namespace; -A looks in all"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
