"""The commands, one to a module. Each resolves its arguments, checks them, and then acts."""

from typing import Annotated

import typer
from typer import Option

from . import cancel, doctor, logs, ls, pod_logs, prune, record, save, stacks, status, wait, why

app = typer.Typer(
    help="True state, whole logs and cancel for SkyPilot and Kubeflow jobs on Kubernetes.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(ls.ls)
app.command()(status.status)
app.command(short_help="Say why a job failed, and on which node and rank.")(why.why)
app.command()(stacks.stacks)
app.command()(logs.logs)
app.command()(wait.wait)
app.command()(cancel.cancel)
app.command()(save.save)
app.command("pod-logs")(pod_logs.pod_logs)
app.command()(record.record)
app.command()(prune.prune)
app.command(short_help="Check the set-up, and name each fix.")(doctor.doctor)


def _print_version(context: typer.Context, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from importlib.metadata import version

        print(version("nemo-run-k8s-tracking"))
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
