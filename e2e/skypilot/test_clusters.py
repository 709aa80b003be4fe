"""Real SkyPilot behind a remote API server, and the real `nemo` commands.

The tests share one cluster, which the last two take apart.
"""

import contextlib
import getpass
import json
import re
import time

import pytest

from tests.support.processes import eventually, numbered
from tests.support.relay import Relay

from ..user import (
    ENDPOINT,
    LAUNCH_SECONDS,
    NO_KUBECONFIG,
    SERVER_DOWN,
    UNTIL_RELEASED,
    assert_clean,
    states,
)

CLUSTER = "My_Two.Node"
ON_CLUSTER = ("--cluster", CLUSTER, "--nodes", 2)
ONLY_THE_WORKER_GOES_ON = "[ $SKYPILOT_NODE_RANK = 0 ] && sleep 300"


@pytest.fixture(scope="module")
def pods(user):
    """The two-node cluster, whose job 1 was launched without this package."""
    user.launch("before", "echo hello from $SKYPILOT_NODE_RANK", *ON_CLUSTER, NEMO_K8S_TRACKING="0")
    yield sorted(pod["metadata"]["name"] for pod in user.pods_named("two-node"))
    user.namespace.kubectl("delete", "pods", "--all", "--grace-period=1")


def release(user, pods, name):
    for pod in pods:
        user.namespace.shell(pod, f"touch /tmp/{name}")


def submit(user, script):
    """Add a job with `sky exec`, which is far quicker than a launch, and return it as a target."""
    assert user.run("sky", "exec", "-d", "--num-nodes", 2, CLUSTER, script).code == 0
    return CLUSTER, "--job", user.status(CLUSTER)["job_id"]


def test_the_fault_with_the_hook_off_and_its_absence_with_the_hook_on(user, pods):
    broken = user.nemo("status", "before", NEMO_K8S_TRACKING="0")
    assert "Cluster(s) not found" in broken.out + broken.err
    assert states(broken) == ["SUBMITTED"]

    log = user.nemo("logs", "before").out
    assert log.count("(head) hello from 0\n") == 1
    assert log.count("(worker1) hello from 1\n") == 1
    assert states(user.nemo("status", "before")) == ["SUCCEEDED"]


def test_the_stand_ins_are_like_the_real_thing(user, pods, ns):
    user.run("nemo-k8s", "wait", "before")
    jobs = [
        {"name": "train", "setup": "echo setting up", "run": "echo hello from $SKYPILOT_NODE_RANK"}
    ]
    real_user = user.namespace.get("pod", pods[0])["metadata"]["labels"]["skypilot-user"]
    ns.stand_in(name=CLUSTER, nodes=2, jobs=jobs, user=real_user, userHash=pods[0].split("-")[-2])
    assert user.run("nemo-k8s", "wait", CLUSTER, "-n", ns.name).code == 0
    table = (
        "import json, sqlite3, os; db = sqlite3.connect(os.path.expanduser('~/.sky/jobs.db')); "
        "print([c[1:3] for c in db.execute('PRAGMA table_info(jobs)') if c[1] != 'run_timestamp'], "
        "db.execute('SELECT status, log_dir, substr(resources, 1, 3), exit_codes FROM jobs')"
        ".fetchone(), "
        "db.execute('PRAGMA journal_mode').fetchone())"
    )

    def without_helms(entries):
        return {key: value for key, value in entries.items() if "helm" not in (key + value).lower()}

    def portrait(namespace):
        found = [namespace.get("pod", pod) for pod in pods]
        combined = namespace.shell(pods[0], "grep -aE 'hello|setting' ~/sky_logs/1-train/run.log")
        return {
            "labels": [without_helms(pod["metadata"]["labels"]) for pod in found],
            "annotations": [without_helms(pod["metadata"]["annotations"]) for pod in found],
            "containers": [[each["name"] for each in pod["spec"]["containers"]] for pod in found],
            "files": [
                namespace.shell(pod, "cd ~/sky_logs; find 1-train -type f | sort") for pod in pods
            ],
            "table": namespace.shell(pods[0], f'$(cat ~/.sky/python_path) -c "{table}"'),
            "combined": sorted(re.sub(r"(pid|ip)=[\d.]+", r"\1", combined).splitlines()),
        }

    assert portrait(ns) == portrait(user.namespace)


def test_a_waiting_run_of_two_tasks_through_an_outage(user, pods):
    pause = UNTIL_RELEASED.format("first")
    first = f"echo first $SKYPILOT_NODE_RANK; {pause}; echo done $SKYPILOT_NODE_RANK"
    second = f"echo second $SKYPILOT_NODE_RANK; {ONLY_THE_WORKER_GOES_ON}; sleep 2; exit 3"
    clean_shell = {ENDPOINT: None}
    with (
        Relay(user.namespace.port) as kubernetes,
        Relay(user.server.port) as server,
        contextlib.ExitStack() as others,
    ):
        relayed = {
            "KUBECONFIG": user.namespace.write_kubeconfig(port=kubernetes.port),
            **clean_shell,
        }
        endpoint = f"http://127.0.0.1:{server.port}"
        with user.start_launch(
            "two", first, second, *ON_CLUSTER, "--wait", "--endpoint", endpoint, **relayed
        ) as script:
            eventually(lambda: list(user.home.glob("nemo_run/experiments/two/*")), LAUNCH_SECONDS)
            # Two more clients that poll SkyPilot's server would starve the launch on two cores.
            waiter = user.start("nemo-k8s", "wait", "two", **SERVER_DOWN, **user.forgetful())
            others.enter_context(waiter)
            follower = user.start("nemo-k8s", "logs", "-f", "two", **SERVER_DOWN)
            others.enter_context(follower)
            script.expect("(worker1) first 1", LAUNCH_SECONDS)
            assert states(user.nemo("status", "two", **clean_shell)) == ["RUNNING", "UNSUBMITTED"]
            whole = user.status("two", **clean_shell)
            assert [task["reason"] for task in whole["tasks"]] == [None, "NotSubmitted"]

            kubernetes.down = server.down = True
            script.expect("the state is UNKNOWN for now")
            release(user, pods, "first")
            time.sleep(12)  # longer than stock NeMo Run's ten tries
            assert b"Launching job evaluate" not in script.stdout
            assert waiter.process.poll() is None  # It has seen the first task succeed.
            kubernetes.down = server.down = False
            result = script.finish(LAUNCH_SECONDS)
            waited = waiter.finish()
            followed = follower.finish()

    assert waited.code == followed.code == 100
    assert "1 succeeded, 1 failed. First to fail: evaluate." in waited.err
    for line in ("(train/head) first 0", "(train/worker1) done 1", "(evaluate/worker1) second 1"):
        assert followed.out.count(f"{line}\n") == 1, followed
    assert user.run("nemo-k8s", "why", "two", "-o", "json").json()["task"] == "evaluate"
    assert "task evaluate (job " in result.err
    assert_clean(result)
    assert states(result) == ["SUCCEEDED", "FAILED"]
    assert result.err.count("the state is UNKNOWN for now") == 1
    for line in (
        "(head) first 0",
        "(worker1) first 1",
        "(head) done 0",
        "(worker1) done 1",
        "(worker1) second 1",
    ):
        assert result.out.count(f"{line}\n") == 1, result.out
    assert result.out.index("(worker1) done 1") < result.out.index("Launching job evaluate")
    failed = user.status("two", "--task", "evaluate", **clean_shell)
    assert failed["state"] == "FAILED"
    assert failed["exit_code"] == 3
    assert failed["confirmed"]
    by_server = user.status("two", "--task", "evaluate", **NO_KUBECONFIG, **user.forgetful())
    assert by_server["exit_code"] == 3


def test_the_server_alone_gives_a_failed_setups_code_user_and_nodes(user, pods):
    task = user.project / "bad-setup.yaml"
    setup = "echo preparing; sleep 2; exit 6"
    task.write_text(json.dumps({"name": "bad", "num_nodes": 2, "setup": setup, "run": "true"}))
    assert user.run("sky", "launch", "-y", "-d", "-c", CLUSTER, task).code == 0
    assert user.run("nemo-k8s", "wait", CLUSTER).code == 100

    status = user.status(CLUSTER, **NO_KUBECONFIG, **user.forgetful())
    assert status["source"] == "server"
    assert status["reason"] == "SetupFailed"
    assert status["exit_code"] == 6
    assert status["user"] == getpass.getuser()
    log = user.run("nemo-k8s", "logs", CLUSTER, **NO_KUBECONFIG, **user.forgetful()).out
    assert log.count("(head) preparing\n") == 1
    assert log.count("(worker1) preparing\n") == 1

    for kubeconfig in (user.namespace.account("no-exec"), NO_KUBECONFIG["KUBECONFIG"]):
        (listed,) = [job for job in user.jobs(KUBECONFIG=kubeconfig) if job["name"] == "bad"]
        assert listed["state"] == "FAILED"
        assert listed["confirmed"]


def test_with_no_kubeconfig_the_server_answers_across_workspaces(user, pods):
    user.launch("remote", "echo up $SKYPILOT_NODE_RANK; sleep 600", *ON_CLUSTER, **NO_KUBECONFIG)
    clean_shell = {ENDPOINT: None, **NO_KUBECONFIG, **user.in_another_workspace()}
    with user.start("nemo", "experiment", "logs", "remote", **clean_shell) as follower:
        follower.expect("(worker1) up 1")
        status = user.status("remote", **clean_shell)
        assert status["state"] == "RUNNING"
        assert status["source"] == "server"
        assert status["confirmed"]
        assert "is CANCELLED" in user.nemo("cancel", "remote", **clean_shell).err
        log = follower.finish().out
    assert log.count("(head) up 0\n") == 1
    assert log.count("(worker1) up 1\n") == 1
    assert states(user.nemo("status", "remote", **clean_shell)) == ["CANCELLED"]


def test_with_a_kubeconfig_for_elsewhere_the_server_answers(user, pods, ns):
    status = user.status("before", KUBECONFIG=ns.account("elsewhere"), **user.forgetful())
    assert status["state"] == "SUCCEEDED"
    assert status["source"] == "server"


def test_kubernetes_answers_when_the_server_does_not_and_cancel_stops_one_job(user, pods):
    detached = "setsid sleep 601 & sleep 600"
    user.launch(
        "doomed", f"echo up $SKYPILOT_NODE_RANK; {detached}", *ON_CLUSTER, NEMO_K8S_TRACKING="0"
    )
    spared = submit(user, UNTIL_RELEASED.format("spared"))
    assert user.run("nemo-k8s", "cancel", CLUSTER).code == 2

    result = user.nemo("status", "doomed", **SERVER_DOWN, **user.forgetful())
    assert states(result) == ["RUNNING"]
    assert len(result.err.splitlines()) == 1
    assert "asking Kubernetes instead" in result.err

    cancelled = user.run("nemo-k8s", "cancel", "doomed", "--wait", **SERVER_DOWN)
    assert cancelled.code == 0, cancelled.err
    for pod in pods:
        assert not user.namespace.shell(pod, "pgrep -f '^sleep 60[01]' || true")
    release(user, pods, "spared")
    assert user.run("nemo-k8s", "wait", *spared).code == 0
    assert user.status("doomed")["state"] == "CANCELLED"


def test_a_burst_before_a_crash_arrives_whole(user, pods):
    burst = f"{UNTIL_RELEASED.format('burst')}; {ONLY_THE_WORKER_GOES_ON}"
    job = submit(user, f"echo ready; {burst}; seq -f 'line %.0f' 300000; echo crash; exit 1")
    with user.start("nemo-k8s", "logs", *job, "-f", "--node", 1) as follower:
        follower.expect("ready")
        release(user, pods, "burst")
        result = follower.finish(300)
    assert result.code == 100
    assert result.raw.endswith(b"ready\n" + numbered(300_000) + b"crash\n")
    assert result.raw.count(b"line ") == 300_000


def test_a_lost_worker_fails_the_job_and_nemo_run_can_still_cancel_it(user, pods):
    user.launch("widow", "echo up $SKYPILOT_NODE_RANK; sleep 600", *ON_CLUSTER)
    eventually(lambda: "(worker1) up 1" in user.run("nemo-k8s", "logs", "widow").out)
    user.namespace.kubectl("delete", "pod", pods[1], "--grace-period=1")
    status = user.status("widow")
    assert status["state"] == "FAILED"
    assert not status["confirmed"]
    assert status["reason"] == "WorkerLost"
    log = user.run("nemo-k8s", "logs", "widow")
    assert log.out.count("(worker1) up 1\n") == 1
    assert "gap: the pod of rank 1" in log.err
    assert "is CANCELLED" in user.nemo("cancel", "widow").err


def test_after_sky_down_the_record_answers_and_without_one_the_servers_history(user, pods):
    assert user.run("nemo-k8s", "wait", "before").code == 0
    assert user.run("sky", "down", "-y", CLUSTER).code == 0
    eventually(lambda: not user.namespace.get("pods")["items"], 120)
    kept = user.status("before")
    assert kept["state"] == "SUCCEEDED"
    assert kept["source"] == "record"
    assert "(worker1) hello from 1\n" in user.run("nemo-k8s", "logs", "before").out
    unseen = user.status("before", **user.forgetful(), **NO_KUBECONFIG)
    assert unseen["state"] == "UNKNOWN"
    assert unseen["reason"] == "Gone"
