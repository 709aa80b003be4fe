"""`nemo-k8s why`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ... import targets
from ...kinds.query import Access
from ...model.errors import UsageError
from ...tracking import diagnosing
from ...tracking.experiment import explaining
from ...tracking.experiment.tracker import ExperimentTracker
from .. import completion, output
from ..options import Context, Format, JobId, Kubeconfig, Namespace, Output, Task


def why(
    words: Annotated[
        list[str],
        Argument(
            metavar="TARGET | FILE...",
            help="A job, as for status; or with --logs, one log file for each node.",
            autocompletion=completion.targets,
        ),
    ],
    logs: Annotated[
        bool, Option("--logs", help="Read files, each named after its node. Needs no cluster.")
    ] = False,
    job: JobId = None,
    task: Task = None,
    format: Output = Format.text,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say why a job failed, on which node and rank it began, and what to do."""
    if logs and (job, task, namespace, context, kubeconfig) != (None,) * 5:
        raise UsageError(
            "--logs reads only files; leave out the flags that pick a job or a cluster"
        )
    if logs:
        from ...api import log_files

        cause = log_files.diagnose([Path(word) for word in words])
    elif len(words) > 1 or Path(words[0]).suffix in (".log", ".out", ".err"):
        raise UsageError("why takes one TARGET; for log files, add --logs")
    else:
        found = targets.find_any(words[0], job, task, Access(namespace, context, kubeconfig))
        if isinstance(found, ExperimentTracker):
            cause = explaining.diagnose(found)
        else:
            assert found.last
            cause = diagnosing.diagnose(found, found.last)
    if format is Format.json:
        output.write_json(cause.to_json())
    else:
        from .. import screens

        screens.diagnosis(cause)
