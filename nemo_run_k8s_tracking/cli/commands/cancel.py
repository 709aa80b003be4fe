"""`nemo-k8s cancel`."""

from typing import Annotated

from typer import Option

from ... import targets
from ...kinds.query import Access
from ...model import times
from ...tracking import cancel as cancelling
from .. import output
from ..options import Context, Kubeconfig, Namespace, Target, Task


def cancel(
    target: Target,
    job: Annotated[
        int | None,
        Option(metavar="N", help="The job's id; else the cluster's only unfinished job."),
    ] = None,
    task: Task = None,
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
    """Stop one job, and say what is still up."""
    seconds = times.parse_duration(timeout, "--timeout")
    tracker = targets.find(
        target, job, task, Access(namespace, context, kubeconfig), for_cancel=True
    )
    status = cancelling.cancel(tracker, wait, seconds)
    output.say_end(str(tracker), status)
