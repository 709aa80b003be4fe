"""`nemo-k8s save`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ... import targets
from ...kinds.query import Access
from ...model import JobStatus
from ...streams import notices
from ...tracking import logs as job_logs
from ...tracking.experiment import logs as experiment_logs
from ...tracking.experiment.tracker import ExperimentTracker
from ...tracking.tracker import Tracker
from .. import output
from ..options import Context, JobId, Kubeconfig, Namespace, Target, Task


def save(
    target: Target,
    job: JobId = None,
    task: Task = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Keep saving until the job ends.")
    ] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Copy a job's state and log into the record. Prints the log's folder, or each task's."""
    from .. import screens

    access = Access(namespace, context, kubeconfig)
    found = targets.find_any(target, job, task, access, can_wait=follow)
    saved: list[tuple[Tracker, JobStatus, Path]] = []
    try:
        with screens.progress_bar() as progress:
            if isinstance(found, ExperimentTracker):
                experiment_logs.save(found, follow, progress, lambda *each: saved.append(each))
            else:
                saved.append((found, *job_logs.save(found, follow, progress)))
    finally:
        for tracker, reading, folder in saved:
            notices.say(f"saved {tracker.title}, which is {reading.state}")
            output.write(bytes(folder) + b"\n")
