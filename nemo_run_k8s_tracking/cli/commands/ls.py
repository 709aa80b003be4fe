"""`nemo-k8s ls`."""

from typing import Annotated

from typer import Option

from ...api import listing
from ...streams import notices
from .. import output
from ..options import Context, Format, Kubeconfig, Namespace, Output


def ls(
    all_namespaces: Annotated[
        bool, Option("--all-namespaces", "-A", help="List every namespace.")
    ] = False,
    include_gone: Annotated[
        bool, Option("--all", help="Add the jobs whose pods are gone, and put the newest first.")
    ] = False,
    format: Output = Format.text,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List every job, whoever launched it, and mark idle GPUs."""
    found = listing.list_jobs(
        all_namespaces=all_namespaces,
        include_gone=include_gone,
        namespace=namespace,
        context=context,
        kubeconfig=kubeconfig,
    )
    if format is Format.json:
        output.write_json([job.to_json() for job in found])
    elif found:
        from .. import screens

        screens.listing(found, all_namespaces)
    else:
        notices.say(
            "no jobs in any namespace"
            if all_namespaces
            else "no jobs in this namespace; -A looks in all"
        )
