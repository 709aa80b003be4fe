"""Runs a real NeMo Run experiment whose launches are answered by jobs that exist already.

    python experiment.py TITLE CLUSTER TASK... [--wait] [--managed]

Only the call to SkyPilot's server is replaced: task N becomes job N of the cluster.
"""

import argparse
import types
from pathlib import Path

import nemo_run as run
import sky

parser = argparse.ArgumentParser()
parser.add_argument("title")
parser.add_argument("cluster")
parser.add_argument("tasks", nargs="+")
parser.add_argument("--wait", action="store_true")
parser.add_argument("--managed", action="store_true")
parser.add_argument("--first-job", type=int, default=1)
arguments = parser.parse_args()


def launch(task: sky.Task, **_: object) -> tuple[object, object]:
    job_id = arguments.first_job + arguments.tasks.index(task.name)
    print(f"launched {task.name}", flush=True)
    return [job_id] if arguments.managed else job_id, types.SimpleNamespace(get_cluster_name=lambda: arguments.cluster)


sky.launch = sky.jobs.client.sdk.launch = launch
sky.stream_and_get = lambda result: result
for executor_class in (run.SkypilotExecutor, run.SkypilotJobsExecutor):
    executor_class.package = lambda self, *_, **__: Path(self.job_dir).mkdir(exist_ok=True)  # It needs a git checkout.

executor = run.SkypilotJobsExecutor() if arguments.managed else run.SkypilotExecutor(cluster_name=arguments.cluster)
with run.Experiment(arguments.title, enable_goodbye_message=False) as experiment:
    for name in arguments.tasks:
        experiment.add(run.Script(inline="true"), executor=executor, name=name)
    experiment.run(detach=not arguments.wait, sequential=arguments.wait, tail_logs=arguments.wait)
