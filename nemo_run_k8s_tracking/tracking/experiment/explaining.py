"""What the tasks' logs add to an experiment's state. A sweep has too many to read them all."""

from __future__ import annotations

from dataclasses import replace

from ...model import Diagnosis, ExperimentStatus, JobStatus, State
from ...streams import scope
from .. import activity, diagnosing
from . import summary
from .tracker import ExperimentTracker, Tasks, jobs_among

_MOST_LOGS_READ = 4


def status(experiment: ExperimentTracker) -> ExperimentStatus:
    """Ask now. The first failure gets its cause, and the first running tasks their progress."""
    whole, tasks = experiment.read()
    trackers = jobs_among(tasks)

    def observed(task: JobStatus) -> JobStatus:
        return activity.observe(trackers[task.task or ""], task)

    running = [task for task in whole.tasks if task.task in trackers and activity.is_active(task)]
    whole = _with_tasks(whole, scope.parallel_map(observed, running[:_MOST_LOGS_READ]))
    return with_cause(whole, tasks)


def with_cause(whole: ExperimentStatus, tasks: Tasks) -> ExperimentStatus:
    failure = summary.first_failure(whole.tasks)
    tracker = failure and jobs_among(tasks).get(failure.task or "")
    if not (failure and tracker):
        return whole
    return _with_tasks(whole, [diagnosing.explain(tracker, failure)])


def diagnose(experiment: ExperimentTracker) -> Diagnosis:
    """Explain the task that failed first; with none, the first that runs and shows a fault."""
    whole, tasks = experiment.read()
    trackers = jobs_among(tasks)
    failure = summary.first_failure(whole.tasks)
    unfinished = [task for task in whole.tasks if not task.finished and task.task in trackers]
    started = [task for task in unfinished if task.state is not State.PENDING]
    for task in [failure] if failure else started[:_MOST_LOGS_READ]:
        tracker = trackers.get(task.task or "")
        cause = diagnosing.diagnose(tracker, task) if tracker else _without_a_log(task)
        if cause.category:
            return summary.of_task(cause, task)
    return Diagnosis(category=None, summary=f"No task is known to have failed. {whole.message}")


def _without_a_log(task: JobStatus) -> Diagnosis:
    advice = "The output of the script that launched the experiment may say more."
    return Diagnosis(category="unknown", summary=task.message, advice=advice)


def _with_tasks(whole: ExperimentStatus, changed: list[JobStatus]) -> ExperimentStatus:
    tasks = {task.task: task for task in (*whole.tasks, *changed)}
    return replace(
        summary.of_tasks(whole.experiment or "", list(tasks.values())), notes=whole.notes
    )
