"""`nemo-k8s save`."""

from typing import Annotated

from typer import Option

from ... import targets
from ...kinds.query import Access
from ...streams import notices
from ...tracking import logs as job_logs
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
    """Copy a job's state and log into the record. Prints the log's folder."""
    from .. import screens

    tracker = targets.find(target, job, task, Access(namespace, context, kubeconfig))
    with screens.progress_bar() as progress:
        reading, folder = job_logs.save(tracker, follow, progress)
    notices.say(f"saved {tracker}, which is {reading.state}")
    output.write(bytes(folder) + b"\n")
