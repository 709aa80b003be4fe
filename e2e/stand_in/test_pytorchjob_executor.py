"""Launching through NeMo Run, on pods that the stand-in operator makes of what was submitted."""

import json
import re

import pytest

from nemo_run_k8s_tracking import CannotAskError, State, WaitTimeoutError, find_job
from tests.support.nemo_fixtures import nemo_run as nemo_run
from tests.support.processes import ROOT, Running, eventually, nemo_k8s, run

pytestmark = pytest.mark.usefixtures("operator")

AWKWARD = """$(RANK) $$ $$(RANK) $HOME `id` "double" 'single' \\ é"""

# Each pod prints what it was given, and then the two meet where the operator says.
MEET = """
import json, os, socket, sys, time
from packaged import WORD

print(json.dumps([sys.argv[1:], os.environ["TEXT"], WORD]))
address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
if os.environ["RANK"] == "0":
    peer, _ = socket.create_server(("", address[1])).accept()
    print("met", peer.makefile().read())
while os.environ["RANK"] == "1":
    try:
        socket.create_connection(address, 5).sendall(b"rank 1")
        break
    except OSError:
        time.sleep(0.2)
"""

LAUNCH = """
import os, sys
import nemo_run as run
from nemo_run_k8s_tracking import PyTorchJobExecutor

image, text = sys.argv[1:]
quick = {"terminationGracePeriodSeconds": 1}
packaged = PyTorchJobExecutor(
    image=image,
    num_nodes=2,
    env_vars={"TEXT": text},
    packager=run.PatternPackager(include_pattern=os.path.abspath("*.py"), relative_path="."),
    workdir_pvc="code",
    run_policy={"cleanPodPolicy": "None"},  # Nothing follows the Worker, which may end last.
)
plain = PyTorchJobExecutor(image=image, pod_spec_overrides=quick)
with run.Experiment("both") as experiment:
    meet = run.Script("meet.py", entrypoint="python3", args=[text])
    experiment.add(meet, executor=packaged, name="meet")
    idle = run.Script(inline=f"cat <<'END'\\n{text}\\nEND\\nsleep 600")
    experiment.add(idle, executor=plain, name="1 Idle/Task")
    experiment.run(detach=True)
"""

LAUNCH_ONE = """
import sys
import nemo_run as run
from nemo_run_k8s_tracking import PyTorchJobExecutor

image, script = sys.argv[1:]
quick = {"terminationGracePeriodSeconds": 1}
executor = PyTorchJobExecutor(image=image, num_nodes=2, pod_spec_overrides=quick)
run.run(run.Script(inline=script), executor=executor, name="night", detach=True)
"""

# The first attempt's Worker has a process killed, the second attempt hangs, and the third succeeds.
FAULTY = """
echo "rank $RANK in attempt $NEMO_K8S_ATTEMPT"
case "$NEMO_K8S_ATTEMPT $RANK" in
  "1 0") while sleep 1; do echo "waiting for rank 1"; done ;;
  "1 1") sh -c 'kill -KILL $$' ;;
  "2 "*) sleep 600 ;;
esac
"""


@pytest.fixture
def claim(ns):
    """The cluster may have no provisioner, so the claim gets a folder on one node."""
    node = ns.get("nodes")["items"][0]["metadata"]["labels"]["kubernetes.io/hostname"]
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    size = {"storage": "1Gi"}
    common = {"accessModes": ["ReadWriteMany"], "storageClassName": ns.name}
    volume = {
        "capacity": size,
        "hostPath": {"path": f"/var/tmp/{ns.name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
        **common,
    }
    ns.create(
        {
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": ns.name},
            "spec": volume,
        },
        {
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "code"},
            "spec": {"resources": {"requests": size}, "volumeName": ns.name, **common},
        },
    )
    yield
    ns.kubectl("delete", "persistentvolume", ns.name, "--wait=false")


@pytest.fixture
def executor(ns, nemo_run):
    from nemo_run_k8s_tracking import PyTorchJobExecutor

    quick = {"terminationGracePeriodSeconds": 1}
    return PyTorchJobExecutor(image=ns.image, num_nodes=2, pod_spec_overrides=quick)


def test_the_example(ns):
    result = run("python", ROOT / "examples/launch_pytorchjob.py", ns.image)
    assert result.code == 0, result
    assert "(master-0) node 0 of 2\n" in result.out, result
    assert "(worker-0) node 1 of 2\n" in result.out, result
    assert nemo_k8s("status", "hello", "-o", "json").json()["state"] == "SUCCEEDED"


def test_a_detached_experiment_is_tracked_by_later_processes(ns, claim):
    (ns.folder / "meet.py").write_text(MEET)
    (ns.folder / "packaged.py").write_text("WORD = 'from the archive'")
    (ns.folder / "launch.py").write_text(LAUNCH)
    launch = run("python", "launch.py", ns.image, AWKWARD, cwd=ns.folder)
    assert launch.code == 0, launch

    assert nemo_k8s("wait", "both", "--task", "meet").code == 0
    given = json.dumps([[AWKWARD], AWKWARD, "from the archive"])
    assert nemo_k8s("logs", "both", "--task", "meet").out.splitlines() == [
        f"(master-0) {given}",
        "(master-0) met rank 1",
        f"(worker-0) {given}",
    ]
    assert not [pod for pod in ns.get("pods")["items"] if "mover" in pod["metadata"]["name"]]

    idle = find_job("both", task="1 Idle/Task")
    eventually(lambda: [line.text for line in idle.logs()] == [AWKWARD])
    with (
        Running("nemo", "experiment", "status", "both") as status,
        Running("nemo", "experiment", "logs", "both", "1") as logs,
    ):
        assert re.findall(r"Status: (\w+)", status.finish().out) == ["SUCCEEDED", "RUNNING"]
        assert f"(master-0) {AWKWARD}\n" in logs.finish().out
    assert "is CANCELLED" in run("nemo", "experiment", "cancel", "both", "1").err
    assert idle.cancel(wait=True).state is State.CANCELLED
    assert len(ns.get("pytorchjobs")["items"]) == 1


def test_a_supervised_job_starts_all_its_pods_again(ns):
    (ns.folder / "launch.py").write_text(LAUNCH_ONE)
    launch = run("python", "launch.py", ns.image, FAULTY, cwd=ns.folder)
    assert launch.code == 0, launch
    ended = Running("nemo-k8s", "supervise", "night", "--stalled", "15s").finish(300)
    assert ended.code == 0, ended
    status = find_job("night").status()
    assert (status.state, status.attempt) == (State.SUCCEEDED, 3)
    causes = [(each.cause.category, each.cause.node) for each in status.earlier_attempts]
    assert causes == [("killed", "worker-0"), ("hang", None)]
    assert "rank 1 in attempt 1" in nemo_k8s("logs", "night", "--attempt", 1).out
    left = ns.get("pods", "--field-selector=status.phase=Running")["items"]
    assert all(pod["metadata"]["name"].startswith(status.cluster) for pod in left)


def test_direct_use(ns, executor):
    name, state = executor.launch("Direct", ["sh", "-c", "echo $RANK; sleep 600"], wait=True)
    assert state is State.RUNNING
    assert executor.status(name) is State.RUNNING
    eventually(lambda: list(executor.fetch_logs(name)) == ["(master-0) 0", "(worker-0) 1"])
    assert executor.cancel(name, wait=True) is State.CANCELLED
    assert ns.get("pytorchjobs,pods")["items"] == []
    assert executor.status(name) is State.CANCELLED


def test_what_the_cluster_refuses(ns, executor, monkeypatch):
    def limit(name, quota):
        ns.kubectl("create", "quota", name, f"--hard={quota}")
        eventually(lambda: ns.get("quota", name).get("status", {}).get("used"))

    limit("pods", "pods=1")
    with pytest.raises(WaitTimeoutError, match="is still there") as late:
        executor.launch("first", ["sleep", "600"], wait=True, timeout=0)
    job = find_job(f"pytorchjob/{late.value.status.cluster}")
    eventually(lambda: job.status().reason == "FailedCreatePod")
    assert job.status().state is State.PENDING
    assert "exceeded quota: pods" in job.status().message

    executor.workdir_pvc = "absent"
    executor.workdir_local_path = str(ROOT / "examples")
    with pytest.raises(CannotAskError, match=r'no job was created: .* "absent" not found'):
        executor.launch("second", ["true"])

    monkeypatch.setenv("KUBECONFIG", str(ns.account("reader", level="full", kubeflow=True)))
    with pytest.raises(CannotAskError, match=r"ask for create on pytorchjobs\.kubeflow\.org"):
        executor.launch("third", ["true"])
    assert len(ns.get("pytorchjobs")["items"]) == 1
