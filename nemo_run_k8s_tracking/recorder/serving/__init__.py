"""The record and the metrics over HTTP. The modules here need the `recorder` extra."""

from __future__ import annotations

from ...model.errors import UsageError
from ...streams import notices
from ..service import Service


def start(service: Service, api_address: str | None, metrics_address: str | None) -> None:
    """Raises UsageError."""
    if api_address is None and metrics_address is None:
        return
    try:
        from . import api, metrics
        from .servers import Listener
    except ModuleNotFoundError as error:
        raise UsageError(
            f"--listen and --metrics need {error.name}; install the [recorder] extra"
        ) from None
    if metrics_address is not None:
        listener = Listener.bind(metrics_address, "--metrics")
        listener.serve(metrics.app_for(service))
        notices.say(f"metrics at {listener.url}/metrics")
    if api_address is not None:
        listener = Listener.bind(api_address, "--listen")
        listener.serve(api.app_for(service))
        notices.say(f"serving the record at {listener.url}")
        if not listener.is_loopback:
            notices.say(
                "warning: there is no login, so whoever reaches it can read every job's log"
            )
