"""`nemo-k8s logs`."""

import contextlib
from typing import Annotated

import typer
from typer import Option

from ... import targets
from ...api import jobs
from ...kinds.query import Access
from ...streams import lines
from ...streams.channel import Channel
from ...tracking import logs as job_logs
from .. import exit_codes, output
from ..options import Context, JobId, Kubeconfig, Namespace, Target, Task


def logs(
    target: Target,
    job: JobId = None,
    task: Task = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Wait for the start, and stream until the end.")
    ] = False,
    tail: Annotated[
        int | None, Option(metavar="N", help="Begin with the last N lines of each node.")
    ] = None,
    node: Annotated[
        int | None, Option(metavar="RANK", help="Only this node's lines, with no prefix.")
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a job's log. With -f, the exit code tells how the job ended."""
    request = jobs.log_request(follow, tail, node)
    tracker = targets.find(target, job, task, Access(namespace, context, kubeconfig))
    output.exit_when_stdout_closes()
    with contextlib.closing(Channel(lambda emit: job_logs.read(tracker, request, emit))) as channel:
        output.write_log(channel, lines.node_prefix)
    if follow and tracker.last:
        output.say_end(str(tracker), tracker.last)
        raise typer.Exit(exit_codes.for_end(tracker.last))
