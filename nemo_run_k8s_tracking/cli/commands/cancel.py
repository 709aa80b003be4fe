"""`nemo-k8s cancel`."""

from typing import Annotated

from typer import Option

from ... import targets
from ...kinds.query import Access
from ...model import times
from ...model.errors import UsageError
from ...tracking import cancel as cancelling
from ...tracking.experiment import cancel as all_of_them
from .. import output
from ..options import Context, Kubeconfig, Namespace, Target, Task


def cancel(
    target: Target,
    job: Annotated[
        int | None,
        Option(metavar="N", help="The job's id; else the cluster's only unfinished job."),
    ] = None,
    task: Task = None,
    all_tasks: Annotated[
        bool,
        Option("--all-tasks", help="Stop every task of an experiment, and start no further one."),
    ] = False,
    wait: Annotated[
        bool, Option("--wait", help="Return only when the job's processes are gone.")
    ] = False,
    timeout: Annotated[
        str, Option(metavar="D", help="How long --wait waits.")
    ] = f"{cancelling.TIMEOUT_SECONDS:.0f}s",
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop one job or a whole experiment, and say what is still up."""
    seconds = times.parse_duration(timeout, "--timeout")
    access = Access(namespace, context, kubeconfig)
    if all_tasks and (job is not None or task is not None):
        raise UsageError("--all-tasks goes with neither --task nor --job")
    if all_tasks:
        experiment = targets.find_experiment(target, access)
        output.say_end(str(experiment), all_of_them.cancel(experiment, wait, seconds))
        return
    tracker = targets.find(target, job, task, access, for_cancel=True)
    status = cancelling.cancel(tracker, wait, seconds)
    output.say_end(str(tracker), status)
