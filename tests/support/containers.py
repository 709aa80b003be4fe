"""Reading containers as a job's source does."""

from __future__ import annotations

import threading
from typing import Any

from nemo_run_k8s_tracking import LogStream
from nemo_run_k8s_tracking.kube.api import connect
from nemo_run_k8s_tracking.kube.logs.options import LogOptions
from nemo_run_k8s_tracking.kube.logs.selection import Labelled, Selection
from nemo_run_k8s_tracking.kube.logs.session import Session
from nemo_run_k8s_tracking.model import Emit


def job_log(
    over: threading.Event | None = None, selection: Selection | None = None, **options: Any
) -> LogStream:
    """Return the log of the selection, or else of every pod in the current namespace."""
    api = connect(None, None)
    members = selection or Labelled(api, api.context.namespace, "")

    def produce(emit: Emit) -> None:
        Session(
            api,
            members,
            LogOptions(every_run=True, **options),
            emit,
            over=over or threading.Event(),
        ).run()

    return LogStream(produce)
