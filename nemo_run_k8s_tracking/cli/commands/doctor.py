"""`nemo-k8s doctor`."""

import typer

from ...kinds.query import Access
from .. import exit_codes
from ..options import Context, Kubeconfig, Namespace


def doctor(
    namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """Check the kubeconfig, permissions, versions and the NeMo Run hook, and name each fix."""
    from .. import checks, screens

    is_healthy = True
    for check in checks.run(Access(namespace, context, kubeconfig)):
        screens.check(check)
        is_healthy = is_healthy and check.result != checks.FAIL
    raise typer.Exit(0 if is_healthy else exit_codes.CANNOT_ASK)
