"""Calls SkyPilot's SDK, in a process of its own. It reads requests on stdin and writes replies, a line of JSON each.

In the caller's process the SDK could not be given a deadline or a second endpoint, and would print to its stdout.
"""

from __future__ import annotations

import contextlib
import enum
import io
import json
import os
import queue
import sys
import threading
from collections.abc import Callable
from typing import Any

_ROW = ("job_id", "job_name", "status", "submitted_at", "start_at", "end_at", "resources")
_MANAGED = (*_ROW, "task_id", "recovery_count", "failure_reason", "details", "user_name")


def _fields(record: Any, names: tuple[str, ...]) -> dict[str, Any]:
    values = {name: record.get(name) for name in names}
    return {name: value.value if isinstance(value, enum.Enum) else value for name, value in values.items()}


def is_of_experiment(task_yaml: str | None, experiment: str | None) -> bool | None:
    """The task mounts a folder of its experiment. Its YAML may hold secrets, so that stays in this process."""
    import yaml

    with contextlib.suppress(yaml.YAMLError, AttributeError):
        for document in yaml.safe_load_all(task_yaml or ""):
            if experiment and (folder := ((document or {}).get("file_mounts") or {}).get("/nemo_run")):
                return experiment in folder.split("/")
    return None


class _LogWriter(io.TextIOBase):
    def __init__(self, reply: Callable[..., None]) -> None:
        self._reply = reply

    def write(self, text: str) -> int:
        if text:
            self._reply(log=text)
        return len(text)


class Calls:
    def __init__(self, reply: Callable[..., None]) -> None:
        import sky
        from sky.server import common

        def refuse(*_: object, **__: object) -> None:
            raise ConnectionError("no API server is running")

        common._start_api_server = refuse  # Older releases have no setting to keep a call from starting one.
        self._sky, self._log = sky, _LogWriter(reply)

    def jobs(self, cluster: str) -> list[dict[str, Any]]:
        return [_fields(row, _ROW) for row in self._sky.get(self._sky.queue(cluster, all_users=True))]

    def label(self, cluster: str) -> str | None:
        records = self._sky.get(self._sky.status([cluster], all_users=True))
        return next((record["handle"].cluster_name_on_cloud for record in records if record["name"] == cluster), None)

    def lifetimes(self, cluster: str) -> list[Any]:
        report = self._sky.get(self._sky.cost_report())
        return [span for record in report if record["name"] == cluster for span in record["usage_intervals"] or []]

    def cancel(self, cluster: str, job_id: int) -> None:
        self._sky.get(self._sky.cancel(cluster, job_ids=[job_id]))

    def logs(self, cluster: str, job_id: int, follow: bool) -> None:
        self._sky.tail_logs(cluster, job_id, follow=follow, tail=0, output_stream=self._log)

    def managed(self, job_id: int, experiment: str | None) -> list[dict[str, Any]]:
        # Never `refresh=True`, which restarts a stopped controller.
        jobs = self._sky.jobs
        if hasattr(jobs, "queue_v2"):
            found = self._sky.get(jobs.queue_v2(refresh=False, all_users=True, job_ids=[job_id], fields=None))
        else:
            found = self._sky.get(jobs.queue(refresh=False, all_users=True))
        records = [each for each in (found[0] if isinstance(found, tuple) else found) if each["job_id"] == job_id]
        return [
            {**_fields(each, _MANAGED), "of_experiment": is_of_experiment(each.get("user_yaml"), experiment)}
            for each in records
        ]

    def managed_cancel(self, job_id: int) -> None:
        self._sky.get(self._sky.jobs.cancel(job_ids=[job_id]))

    def managed_logs(self, job_id: int, follow: bool) -> None:
        self._sky.jobs.tail_logs(job_id=job_id, follow=follow, output_stream=self._log)


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[str] = queue.SimpleQueue()

    def reply(**message: object) -> None:
        print(json.dumps(message, default=str), file=replies, flush=True)

    def listen() -> None:
        for line in sys.stdin:
            requests.put(line)
        os._exit(0)  # The caller is gone, perhaps in the middle of a call.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        request = json.loads(requests.get())
        try:
            reply(result=getattr(Calls(reply), request.pop("call"))(**request))
        except Exception as error:
            state = getattr(getattr(error, "cluster_status", None), "value", None)
            reply(error=type(error).__name__, message=str(error), cluster_status=state)


if __name__ == "__main__":
    main()
