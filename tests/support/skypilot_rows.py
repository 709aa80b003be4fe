"""A program that plays managed jobs with SkyPilot's own code, in the database under HOME.

After each step it prints a line of JSON: the rows as our worker would pass them on, and what
SkyPilot itself makes of them.
"""

from __future__ import annotations

import asyncio
import json
import time
from typing import Any

from sky.jobs import state, utils
from sky.schemas.api import responses

from nemo_run_k8s_tracking.skyserver import worker

# A step is an action and a task's id. `cancelling` and `cancelled` act on all that has not ended.
STORIES = {
    "single success": ("serial", [None], "launch0 run0 succeed0"),
    "single recovery": ("serial", [None], "launch0 run0 lose0 recover0 fail0"),
    "single cancel": ("serial", [None], "launch0 cancelling0 cancelled0"),
    "pipeline success": ("serial", [None, None], "launch0 run0 succeed0 launch1 run1 succeed1"),
    "pipeline failure": ("serial", [None, None], "launch0 run0 fail0 cancelling0 cancelled0"),
    # A controller on a cluster of its own marks no task of a pipeline as primary.
    "pipeline late failure": ("serial", [False, False], "launch0 run0 succeed0 launch1 run1 fail1"),
    "group success": (
        "parallel",
        [False, True],
        "launch0 launch1 run0 run1 succeed1 cancelling0 cancelled0",
    ),
    "group with a failed auxiliary": (
        "parallel",
        [False, True],
        "launch0 launch1 run0 run1 fail0 succeed1",
    ),
    "group with a failed primary": (
        "parallel",
        [True, True],
        "launch0 launch1 run0 run1 fail0 succeed1",
    ),
}


async def _no_callback(event: str) -> None:
    pass


async def take_step(action: str, job: int, task: int) -> None:
    now = time.time()
    done = _no_callback
    failed = state.ManagedJobStatus.FAILED
    actions = {
        "launch": lambda: state.set_starting_async(job, task, "sky-1", now, "2x[CPU:1]", {}, done),
        "run": lambda: state.set_started_async(job, task, now, done),
        "lose": lambda: state.set_recovering_async(job, task, False, done),
        "recover": lambda: state.set_recovered_async(job, task, now, done),
        "succeed": lambda: state.set_succeeded_async(job, task, now, done),
        "fail": lambda: state.set_failed_async(job, task, failed, "It crashed.", done),
        "cancelling": lambda: state.set_cancelling_async(job, done),
        "cancelled": lambda: state.set_cancelled_async(job, done),
    }
    await actions[action]()


def observe(job: int) -> dict[str, Any]:
    queue = utils.get_managed_job_queue(job_ids=[job])["jobs"]
    records = [responses.ManagedJobRecord(**row).model_dump() for row in queue]
    outcome, _ = utils._get_job_status_from_tasks(sorted(queue, key=lambda row: row["task_id"]))
    current = state.get_status(job)
    return {
        "tasks": [worker.managed_task(record, experiment=None) for record in records],
        "current": current.value,
        "has_ended": current.is_terminal(),
        "outcome": outcome.value,
    }


async def main() -> None:
    for story, (execution, primaries, steps) in STORIES.items():
        job = state.set_job_info_without_job_id("job", "team", "", None, None, None, execution)
        for task, is_primary in enumerate(primaries):
            state.set_pending(job, task, f"Task_{task}", "2x[CPU:1]", "{}", is_primary)
        print(json.dumps({"story": story, **observe(job)}))
        for step in steps.split():
            await take_step(step[:-1], job, int(step[-1]))
            print(json.dumps({"story": story, **observe(job)}))


if __name__ == "__main__":
    asyncio.run(main())
