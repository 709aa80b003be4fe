"""One experiment with a cluster job, a managed job and a PyTorchJob, and a recorder."""

import time
from pathlib import Path

import pytest

from tests.support.processes import eventually
from tests.support.recorder import RecorderProcess, Webhook

from ..user import LAUNCH_SECONDS, UNTIL_RELEASED, states

KINDS = {"prepare": "skypilot", "evaluate": "managed", "train": "pytorchjob"}
SCRIPT = f"{UNTIL_RELEASED.format('code')}; echo ends; exit $(cat /tmp/code)"


@pytest.fixture
def ns(user):
    """The operator works where the user does."""
    return user.namespace


def tasks_of(status):
    return {task["task"]: task for task in status["tasks"]}


def release(user, task, code):
    """End the script of the task's last node."""
    pod = task["nodes"][-1]["pod"]
    user.namespace.shell(pod, f"echo {code} > /tmp/next; mv /tmp/next /tmp/code")


def test_each_kind_is_tracked_as_a_task_of_the_whole(user, operator, tmp_path):
    user.namespace.kubectl("delete", "pods", "--all", "--grace-period=1")  # earlier tests' jobs
    hook = Webhook()
    kubeconfig = user.namespace.kubeconfig
    recorder = RecorderProcess(tmp_path / "record", "--notify", hook.url, KUBECONFIG=kubeconfig)
    with hook, recorder:
        launched = user.run("python", Path(__file__).with_name("launch_mixed.py"), SCRIPT)
        assert launched.code == 0, launched

        def all_run():
            time.sleep(5)  # Asking without a pause would slow the launches on a small machine.
            return {task["state"] for task in user.status("mixed")["tasks"]} == {"RUNNING"}

        eventually(all_run, LAUNCH_SECONDS)
        tasks = tasks_of(user.status("mixed"))
        assert {name: task["kind"] for name, task in tasks.items()} == KINDS

        with user.start("nemo-k8s", "logs", "-f", "mixed") as follower:
            # The master's log goes with its pod, as soon as the worker has failed.
            eventually(lambda: follower.stdout.count(b" begins\n") == 4, 120)
            release(user, tasks["train"], 3)
            assert user.run("nemo-k8s", "wait", "mixed", "--fail-fast").code == 100
            assert user.run("nemo-k8s", "why", "mixed", "-o", "json").json()["task"] == "train"
            release(user, tasks["evaluate"], 0)
            assert user.run("nemo-k8s", "wait", "mixed", "--task", "evaluate").code == 0
            assert user.run("nemo-k8s", "cancel", "mixed", "--all-tasks", "--wait").code == 0
            followed = follower.finish(LAUNCH_SECONDS)
        assert followed.code == 100
        assert (followed.out.count(" begins\n"), followed.out.count(" ends\n")) == (4, 2)
        ends = {"prepare": "CANCELLED", "evaluate": "SUCCEEDED", "train": "FAILED"}
        assert states(user.nemo("status", "mixed")) == list(ends.values())

        assert user.run("sky", "down", "-y", "mixed-cluster").code == 0
        recorder.await_done(3, timeout=180)
        colleague = {
            "NEMO_K8S_RECORDER": recorder.url,
            "NEMORUN_HOME": tmp_path / "no-experiments",
            **user.forgetful(),
        }
        recorded = tasks_of(user.status("mixed", **colleague))
        assert {name: task["state"] for name, task in recorded.items()} == ends
        log = user.run("nemo-k8s", "logs", "mixed", **colleague)
        assert (log.out.count(" begins\n"), log.out.count(" ends\n")) == (4, 2)

        def announced():
            titles = [message["title"] for message in hook.messages]
            return sorted(title.split()[0] for title in titles if title.startswith("mixed/"))

        eventually(lambda: announced() == sorted(f"mixed/{name}" for name in KINDS))
