"""The arguments that commands share."""

import enum
from typing import Annotated

from typer import Argument, Option

from . import completion


class Format(str, enum.Enum):
    text = "text"
    json = "json"


Target = Annotated[
    str,
    Argument(
        metavar="TARGET",
        help="A SkyPilot cluster, a NeMo Run experiment's id or title, an app id, "
        "managed/ID, pytorchjob/NAME or trainjob/NAME.",
        autocompletion=completion.targets,
    ),
]
JobId = Annotated[
    int | None,
    Option("--job", metavar="N", help="The job's id on the cluster; else its latest job."),
]
Task = Annotated[
    str | None,
    Option(
        "--task",
        metavar="TASK",
        help="The experiment's task, by name or index.",
        autocompletion=completion.tasks,
    ),
]
Output = Annotated[Format, Option("--output", "-o", metavar="text|json", help="The output format.")]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="The namespace.")
]
Context = Annotated[str | None, Option("--context", metavar="NAME", help="The kubeconfig context.")]
Kubeconfig = Annotated[
    str | None, Option("--kubeconfig", metavar="FILE", help="The kubeconfig file.")
]
Notify = Annotated[
    list[str] | None,
    Option("--notify", metavar="URL", help="Tell this Apprise URL of a job's end. Repeatable."),
]
