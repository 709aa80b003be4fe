"""Reports every job that a cluster has had or gets, and whose it is. It writes nothing."""

from __future__ import annotations

import os
import re
import time

from . import common, table

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .common import Json

# The second is where SkyPilot puts a mount that it then links to.
NEMO_RUN_CONFIGS = ("/nemo_run/configs", "~/.sky/file_mounts/nemo_run/configs")
POLL_SECONDS = 0.25
HEARTBEAT_SECONDS = 2


def executors(rows: list[Json]) -> dict[int, str]:
    """Return for some of the jobs the YAML that names their experiment.

    Each launch writes over the file of its task, so it describes only the first job of that name
    to be submitted after it arrived.
    """
    by_name: dict[str, list[Json]] = {}
    for row in rows:
        by_name.setdefault(row.get("job_name") or "", []).append(row)
    found: dict[int, str] = {}
    for name, namesakes in by_name.items():
        for folder in NEMO_RUN_CONFIGS:
            path = os.path.join(os.path.expanduser(folder), f"{name}_executor.yaml")
            try:
                arrived_at = os.stat(path).st_ctime
            except (OSError, ValueError):
                continue
            since = [
                row["job_id"] for row in namesakes if (row.get("submitted_at") or 0) >= arrived_at
            ]
            if since:
                found.setdefault(min(since), naming_entries(path))
    return found


def naming_entries(path: str) -> str:
    """The rest of the file holds secrets, and stays in the pod."""
    entries = re.findall(rb"(?m)^(?:experiment_id|job_dir):.*\n(?: .*\n)*", common.read(path))
    return b"".join(entries).decode(errors="replace")


def read(request: Json) -> None:
    """Send every row once."""
    found = table.with_outputs(table.snapshot(dict(request, first_id=0)))
    common.send(dict(found, executors=list(executors(found.get("rows") or []).items())))


def watch(request: Json) -> None:
    """Send the rows that are new or have changed, and now and then a heartbeat."""
    common.Client()
    sent: dict[int, Json] = {}
    last = None
    sent_at = 0.0
    first_id = 0  # Every earlier job has ended.
    while True:
        current = table.snapshot(dict(request, first_id=first_id))
        rows = current.get("rows") or []
        changed = [row for row in rows if row != sent.get(row["job_id"])]
        if changed or current != last or time.monotonic() - sent_at >= HEARTBEAT_SECONDS:
            new = [row for row in changed if row["job_id"] not in sent]
            sent.update((row["job_id"], row) for row in changed)
            named = executors(list(sent.values())) if new else {}
            of_new = [[row["job_id"], named.get(row["job_id"])] for row in new]
            message = dict(current, executors=of_new, now=time.time())
            if rows:
                message["rows"] = changed
            common.send(message)
            last = current
            sent_at = time.monotonic()
        # A row is read once more after its end, in case its exit codes come later.
        open_ids = [row["job_id"] for row in rows if row["status"] not in table.ENDED]
        first_id = min(open_ids + [row["job_id"] for row in changed + rows[-1:]], default=first_id)
        time.sleep(POLL_SECONDS)
