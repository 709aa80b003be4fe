"""`nemo-k8s stacks`."""

from ... import targets
from ...kinds.query import Access
from .. import output
from ..options import Context, Format, JobId, Kubeconfig, Namespace, Output, Target, Task


def stacks(
    target: Target,
    job: JobId = None,
    task: Task = None,
    format: Output = Format.text,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show where each rank of a running job stands, by py-spy. The rarest stack comes first."""
    from ...tracking import stacks as job_stacks

    tracker = targets.find(target, job, task, Access(namespace, context, kubeconfig))
    groups = job_stacks.take(tracker)
    if format is Format.text:
        from ..screens import stacks as screen

        screen.groups(groups)
        return
    output.write_json(
        [
            {
                "processes": [
                    {"node": each.node, "rank": each.rank, "pid": each.pid} for each in group
                ],
                "frames": [frame._asdict() for frame in group[0].frames],
            }
            for group in groups
        ]
    )
