"""Cancels one job with SkyPilot's own code, even if its server holds the cluster to be down."""

from __future__ import annotations

import json
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def heartbeat(done: threading.Event) -> None:
    """SkyPilot takes a long time to import on a busy node."""
    while not done.wait(1):
        print(json.dumps({"size": 0}), file=sys.__stdout__, flush=True)


def cancel(request: dict[str, Any]) -> None:
    sys.stdout = sys.stderr  # SkyPilot logs to stdout.
    done = threading.Event()
    threading.Thread(target=heartbeat, args=(done,), daemon=True).start()
    from sky.skylet import job_lib

    job_lib.cancel_jobs_encoded_results([int(request["job_id"])])
    done.set()
