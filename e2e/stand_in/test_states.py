"""Each way to wait or to die, caused on the real cluster."""

import json
import time

import pytest

from nemo_run_k8s_tracking import State, WaitTimeoutError, find_job, list_jobs
from tests.support.processes import Running, eventually, nemo_k8s

from ..cluster import tool

UNTIL_RELEASED = "echo up $SKYPILOT_NODE_RANK; while [ ! -e /tmp/go ]; do sleep 0.1; done"
MISSING_SECRET = {
    "podSpec": {"volumes": [{"name": "stand-in", "secret": {"secretName": "absent"}}]},
    "command": "sleep 600",
}
MISSING_CLAIM = {
    "podSpec": {"volumes": [{"name": "stand-in", "persistentVolumeClaim": {"claimName": "absent"}}]}
}


def asking_for(resource, amount):
    return {"container": {"resources": {"limits": {resource: amount}}}}


def running_job(ns, run=UNTIL_RELEASED, **values):
    head = ns.stand_in(run, **values)
    job = find_job("train", 1)
    eventually(lambda: job.status().state is State.RUNNING)
    return head, job


@pytest.mark.parametrize(
    ("values", "state", "words"),
    [
        pytest.param(
            asking_for("cpu", "9000"), State.PENDING, "Insufficient cpu", id="too-little-cpu"
        ),
        pytest.param(
            asking_for("memory", "9000Gi"),
            State.PENDING,
            "Insufficient memory",
            id="too-little-memory",
        ),
        pytest.param(
            asking_for("nvidia.com/gpu", "64"),
            State.PENDING,
            "Insufficient nvidia.com/gpu",
            id="too-little-gpu",
        ),
        pytest.param(MISSING_CLAIM, State.PENDING, 'persistentvolumeclaim "absent"', id="claim"),
        pytest.param(MISSING_SECRET, State.STARTING, 'secret "absent" not found', id="mount"),
        pytest.param(
            {"podSpec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}},
            State.PENDING,
            "quota",
            id="kueue",
        ),
        pytest.param(
            {"image": "absent:1", "container": {"imagePullPolicy": "Never"}},
            State.STARTING,
            "image's name",
            id="image",
        ),
    ],
)
def test_why_it_waits(ns, values, state, words):
    ns.stand_in(wait=False, **values)
    job = find_job("train")
    eventually(lambda: words in job.status().message)
    assert job.status().state == state
    assert list(job.logs()) == []
    assert [each.state for each in list_jobs()] == [state]


def test_from_queued_to_each_end_while_the_pods_stay_running(ns):
    jobs = [
        {"name": "first", "run": UNTIL_RELEASED},
        {"name": "bad-setup", "setup": "echo no such package; exit 7", "run": "true"},
        {
            "name": "bad-rank",
            "run": "[ $SKYPILOT_NODE_RANK = 0 ] && sleep 600; echo ValueError: nan; exit 3",
        },
    ]
    head, first = running_job(ns, jobs=jobs, nodes=2)
    assert "queued behind job 1" in find_job("train", 2).status().message
    for pod in (head, head.replace("head", "worker1")):
        ns.shell(pod, "touch /tmp/go")
    jobs_in_order = (first, find_job("train", 2), find_job("train", 3))
    good, bad_setup, bad_rank = [job.wait(60) for job in jobs_in_order]
    assert good.state is State.SUCCEEDED
    assert good.reason is None
    assert good.exit_code == 0
    assert good.confirmed is True

    assert bad_setup.state is State.FAILED
    assert bad_setup.reason == "SetupFailed"
    assert bad_setup.exit_code == 7
    assert bad_setup.confirmed is True

    assert bad_rank.state is State.FAILED
    assert bad_rank.reason == "NonZeroExit"
    assert bad_rank.exit_code == 3
    assert bad_rank.confirmed is True

    screen = nemo_k8s("status", "train").out
    assert "ValueError: nan" in screen
    assert "sky down train" in screen
    assert [pod.phase for pod in bad_rank.pods] == ["Running", "Running"]


def test_a_killed_driver(ns):
    head, job = running_job(ns)
    query = (
        "import sqlite3; print(sqlite3.connect('/root/.sky/jobs.db')"
        ".execute('SELECT pid FROM jobs').fetchone()[0])"
    )
    ns.shell(head, f'kill -9 -- -$(python3 -c "{query}")')
    end = job.wait(60)
    assert end.state is State.FAILED
    assert end.reason == "DriverDied"
    assert end.confirmed is False
    assert job.cancel(wait=True).state is State.CANCELLED


def test_a_table_that_is_newer_or_older_or_locked_or_damaged(ns):
    head, _ = running_job(ns, "echo still here; sleep 600")

    def in_table(statements, then="pass"):
        connect = (
            "import sqlite3, sys, time; db = sqlite3.connect('/root/.sky/jobs.db', timeout=30)"
        )
        program = f"{connect}; db.executescript(sys.argv[1]); print('done', flush=True); {then}"
        return Running("kubectl", "exec", "-i", head, "--", "python3", "-c", program, statements)

    def seen():
        job = find_job("train", 1)
        eventually(lambda: [line.text for line in job.logs()] == ["still here"])
        status = job.status()
        return status.state, status.confirmed, " ".join((status.message, *status.notes))

    assert in_table("UPDATE jobs SET status = 'PAUSED'").finish().code == 0
    state, confirmed, words = seen()
    assert state is State.UNKNOWN
    assert confirmed is False
    assert "the state PAUSED" in words

    older = "UPDATE jobs SET status = 'RUNNING'; ALTER TABLE jobs DROP COLUMN submitted_at"
    assert in_table(older).finish().code == 0
    state, confirmed, words = seen()
    assert state is State.RUNNING
    assert confirmed is True
    assert "no submission time" in words

    lock = "PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE"
    with in_table(lock, then="time.sleep(600)") as holder:
        holder.expect("done")
        state, confirmed, words = seen()
    assert state is State.RUNNING
    assert confirmed is False
    assert "database is locked" in words

    ns.shell(head, "cd ~/.sky; rm jobs.db*; yes garbage | head -c 8000 >jobs.db")
    state, confirmed, words = seen()
    assert state is State.RUNNING
    assert confirmed is False
    assert "not a database" in words


def test_a_worker_that_is_deleted_under_a_follower(ns):
    head, _ = running_job(ns, nodes=2)
    with Running("nemo-k8s", "logs", "-f", "train") as follower:
        follower.expect("(worker1) up 1")
        ns.kubectl("delete", "pod", head.replace("head", "worker1"))
        result = follower.finish()
    assert result.code == 100
    assert sorted(result.out.splitlines()) == ["(head) up 0", "(worker1) up 1"]
    assert "FAILED, unconfirmed" in result.err
    assert "gap: the pod of rank 1" in result.err


def test_oom(ns):
    head = ns.stand_in(
        wait=False,
        command="echo allocating; exec python3 -c 'b\"x\" * 2**30'",
        **asking_for("memory", "32Mi"),
    )
    ns.await_phase(head, "Failed")
    job = find_job("train")
    end = job.wait(60)
    assert end.state is State.FAILED
    assert end.reason == "OOMKilled"
    assert end.exit_code == 137
    assert head in end.message
    assert [line.text for line in job.logs(follow=True)] == ["allocating"]


@pytest.mark.parametrize("cause", ["evicted", "preempted"])
def test_a_disruption_is_named_and_remembered(ns, cause):
    # Only one pod can have it.
    port = {"ports": [{"containerPort": 1, "hostPort": 20000 + int(ns.name[-3:], 16)}]}
    head, _ = running_job(ns, container=port, podSpec={"terminationGracePeriodSeconds": 8})
    job = find_job("exp___train___train___1")
    if cause == "evicted":
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": head}}
        path = f"/api/v1/namespaces/{ns.name}/pods/{head}/eviction"
        ns.kubectl("create", "--raw", path, "-f", "-", stdin=eviction)
    else:
        node = {"nodeSelector": {"kubernetes.io/hostname": ns.get("pod", head)["spec"]["nodeName"]}}
        ns.pod(
            "urgent",
            "",
            containers=[ns.container("sleep 600") | port],
            priorityClassName="system-cluster-critical",
            **node,
        )
    end = job.wait(60)
    assert end.state is State.FAILED
    assert end.reason.lower() == cause
    assert head in end.message
    ns.kubectl("wait", "--for=delete", f"pod/{head}", "--timeout=60s")
    assert find_job("exp___train___train___1").status().message == end.message


@pytest.mark.owns_cluster
def test_a_tainted_node_and_a_lost_one(ns):
    taint = {"key": "reserved", "effect": "NoExecute"}
    labels = {"pool": ns.name}
    ns.create(
        {
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": ns.name, "labels": labels},
            "spec": {"taints": [taint]},
        }
    )
    try:
        ns.stand_in(name="tainted", wait=False, podSpec={"nodeSelector": labels})
        eventually(lambda: "untolerated taint" in find_job("tainted").status().message)
        ns.stand_in(name="lost", wait=False, podSpec={"nodeName": ns.name})
        end = find_job("lost").wait(60)
        assert end.state is State.FAILED
        assert end.reason == "NodeLost"
    finally:
        tool("kubectl", "delete", "node", ns.name)


def test_cancel_with_wait_names_a_process_that_survives(ns):
    head, job = running_job(
        ns, "setsid sleep 601 >/dev/null 2>&1 & echo $! >/tmp/pid; echo up; sleep 600"
    )
    eventually(lambda: list(job.logs()))
    with pytest.raises(WaitTimeoutError, match=rf"remains: sleep \(pid \d+\) in pod {head}$"):
        job.cancel(wait=True, timeout=3)
    ns.shell(head, "kill $(cat /tmp/pid)")
    assert job.cancel(wait=True).state is State.CANCELLED


def test_the_same_name_launched_again_is_another_job(ns):
    head, job = running_job(ns)
    manifest = ns.get("pod", head)
    ns.kubectl("delete", "pod", head)
    time.sleep(1)
    metadata = {key: manifest["metadata"][key] for key in ("name", "labels", "annotations")}
    ns.create({**manifest, "metadata": metadata})
    eventually(lambda: find_job("train").status().state is State.RUNNING)
    assert job.wait(60).state is State.UNKNOWN
    assert job.status().reason == "Gone"


@pytest.mark.parametrize(("code", "exit_code"), [(0, 0), (3, 100)])
def test_with_no_job_table_the_pods_phase_and_container_log_answer(ns, code, exit_code):
    ns.stand_in(wait=False, command=f"echo one; sleep 6; echo two; exit {code}")
    result = nemo_k8s("logs", "-f", "train")
    assert result.code == exit_code
    assert result.out == "one\ntwo\n"
    assert result.err.count("no SkyPilot job table") == 1
    assert "unconfirmed" in result.err


def test_ls_across_namespaces(ns):
    running_job(ns)
    listed = json.loads(nemo_k8s("ls", "-A", "-o", "json", "-n", "default").out)
    (job,) = [each for each in listed if each["namespace"] == ns.name]
    assert job["cluster"] == "train"
    assert job["user"] == "alice"
    assert job["state"] == "RUNNING"
