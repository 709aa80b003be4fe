"""An experiment, as a table of its tasks."""

from __future__ import annotations

import shlex
import time

from rich.text import Text

from ...kinds import registry
from ...model import OTHER_KIND, ExperimentStatus, JobStatus, State, times
from . import progress
from .layout import show, state, table, text

_PROGRESS_SHOWN = ("Step", "Time left")
_MOST_REMARKS = 6


def status(whole: ExperimentStatus) -> None:
    show(state(whole) + text(f"  {whole.experiment}", "not bold dim"))
    show(text(whole.message), Text(), wrap=True)
    cells = [_cells(task, is_one_cluster=bool(whole.cluster)) for task in whole.tasks]
    labels = [label for label in cells[0] if any(row[label] for row in cells)]
    rows = [
        [*(text(row[label] or "-") for label in labels), state(task)]
        for task, row in zip(whole.tasks, cells, strict=True)
    ]
    headings = [label.upper().replace(" ", "-") for label in labels]
    show(*table([*headings, "STATE"], rows))
    if remarks := _remarks(whole):
        show(Text(), *remarks, wrap=True)
    if any(task.state is State.FAILED for task in whole.tasks):
        command = shlex.join(["nemo-k8s", "why", whole.experiment or ""])
        show(Text(), text(f"More: {command}", "dim"))


def _cells(task: JobStatus, is_one_cluster: bool) -> dict[str, object]:
    ran_for = None
    if task.started_at and (task.ended_at or not task.finished):
        ran_for = times.age((task.ended_at or time.time()) - task.started_at)
    moving = progress.parts(task)
    return {
        "Task": task.task,
        "Job": _job(task, is_one_cluster),
        "Duration": ran_for,
        **{label: moving[label] for label in _PROGRESS_SHOWN},
    }


def _job(task: JobStatus, is_one_cluster: bool) -> str | None:
    if task.kind == OTHER_KIND or not task.cluster:
        return None
    kind = registry.get(task.kind)
    if not kind.has_job_ids:
        return kind.target(task.cluster, task.job_id)
    # The default name of a cluster is the experiment's id, which stands above.
    is_named_above = is_one_cluster or task.cluster == task.experiment
    return str(task.job_id) if is_named_above else f"{task.cluster} --job {task.job_id}"


def _remarks(whole: ExperimentStatus) -> list[Text]:
    """Return each thing once, with the first task that it holds for."""
    remarks: dict[str, Text] = {}
    for task in whole.tasks:
        needs_words = not task.confirmed or task.state is State.STARTING
        said = [
            *([task.cause.summary] if task.cause else []),
            *([task.message] if needs_words and task.message not in whole.message else []),
            *task.notes,
        ]
        for words in said:
            remarks.setdefault(words, text(f"{task.task}: ", "bold") + text(words, "not bold"))
    shown = list(remarks.values())[:_MOST_REMARKS]
    if len(remarks) > len(shown):
        shown.append(text(f"And {len(remarks) - len(shown)} more; --task TASK shows one.", "dim"))
    return [*shown, *(text(note, "yellow") for note in whole.notes)]
