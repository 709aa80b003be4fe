"""A real NeMo Run experiment whose launches are answered by jobs that exist already.

Only the call to SkyPilot's server is replaced: the tasks become the cluster's jobs, in order. As a
script, `experiment.py TITLE CLUSTER TASK...` waits for several tasks, and detaches from a single
one.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def launch(
    title: str,
    cluster: str,
    tasks: Sequence[str],
    replace: Callable[[object, str, object], None] = setattr,
    *,
    first_job: int = 1,
    managed: bool = False,
    wait: bool = False,
    settings: Mapping[str, Any] | None = None,
    region: str | None = None,
    failure: Exception | None = None,
    **options: Any,
) -> None:
    """Run the experiment.

    `settings` are the executor's, and `options` the experiment's. `region` and `failure` are
    SkyPilot's answer.
    """
    import nemo_run as run
    import sky

    def submit(task: sky.Task, **_: object) -> tuple[object, object]:
        if failure:
            raise failure
        job_id = first_job + list(tasks).index(task.name)
        if wait:
            print(f"launched {task.name}", flush=True)
        resources = types.SimpleNamespace(region=region)
        handle = types.SimpleNamespace(
            get_cluster_name=lambda: cluster, launched_resources=resources
        )
        return [job_id] if managed else job_id, handle

    executor = (
        run.SkypilotJobsExecutor()
        if managed
        else run.SkypilotExecutor(cluster_name=cluster, **settings or {})
    )
    replace(sky.jobs.client.sdk if managed else sky, "launch", submit)
    replace(sky, "stream_and_get", lambda result: result)
    replace(type(executor), "package", lambda *_, **__: None)  # It needs a git checkout.
    with run.Experiment(title, **options) as experiment:
        for name in tasks:
            experiment.add(run.Script(inline="true"), executor=executor, name=name)
        experiment.run(detach=not wait, sequential=wait, tail_logs=wait)


if __name__ == "__main__":
    launch(sys.argv[1], sys.argv[2], sys.argv[3:], wait=len(sys.argv) > 4)
