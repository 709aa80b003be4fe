"""Real kubectl beside us: stdout is the same, byte for byte."""

import shlex
import time

import pytest

from tests.support.processes import eventually, nemo_k8s, run

from ..cluster import Namespace

pytestmark = pytest.mark.xdist_group("kubectl")  # They share their pods.

ODD_BYTES = r"""
seq 15; sleep 2.2; printf '\n\nsame\nsame\ncaf\xe9 \xff\x00\n\r10%%\r20%%\ncrlf\r\n'
head -c 100000 /dev/zero | tr '\0' x; printf '\n2024-01-01T00:00:00.000000000Z stamp\nno newline'
"""


def runs_again(ns, pod):
    (status,) = ns.get("pod", pod)["status"]["containerStatuses"]
    return status["restartCount"] and status["ready"]


@pytest.fixture(scope="module")
def things(tmp_path_factory):
    with Namespace(tmp_path_factory.mktemp("kubectl")) as ns:
        ns.pod("odd", ODD_BYTES, {"labels": {"kind": "odd"}})
        containers = [
            ns.container(f"echo {name} 1; echo {name} 2", name) for name in ("one", "two")
        ]
        many = {
            "containers": containers,
            "initContainers": [ns.container("echo preparing", "init")],
        }
        ns.pod("many", "", **many)
        ns.pod(
            "marked",
            "",
            {"annotations": {"kubectl.kubernetes.io/default-container": "two"}},
            **many,
        )
        ns.pod(
            "again",
            "date +%N; [ -e /dev/shm/ran ] && sleep 900; touch /dev/shm/ran; exit 1",
            restartPolicy="OnFailure",
        )
        template = {
            "metadata": {"labels": {"app": "web"}},
            "spec": ns.pod_spec("echo $HOSTNAME; sleep 900", restartPolicy="Always"),
        }
        ns.create(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": {"name": "web"},
                "spec": {
                    "replicas": 2,
                    "selector": {"matchLabels": {"app": "web"}},
                    "template": template,
                },
            },
            {
                "apiVersion": "batch/v1",
                "kind": "Job",
                "metadata": {"name": "once"},
                "spec": {"template": {"spec": ns.pod_spec("echo done")}},
            },
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": "odd"},
                "spec": {"selector": {"kind": "odd"}, "ports": [{"port": 1}]},
            },
        )
        for pod in ("odd", "many", "marked"):
            ns.await_phase(pod, "Succeeded")
        ns.kubectl("wait", "--for=condition=Complete", "job/once", "--timeout=90s")
        ns.kubectl("rollout", "status", "deploy/web", "--timeout=90s")
        eventually(lambda: runs_again(ns, "again"), 90)
        time.sleep(2)  # so that every line is too old for `--since 1s`
        yield ns


def both(ns, arguments):
    middle = ns.kubectl("logs", "odd", "--timestamps").splitlines()[15].split()[0].decode()
    words = ["--kubeconfig", ns.kubeconfig, *shlex.split(arguments.format(middle=middle))]
    return nemo_k8s("pod-logs", *words), run("kubectl", "logs", *words)


@pytest.mark.parametrize(
    "arguments",
    [
        "odd",
        "odd -f",
        "pod/odd --timestamps",
        "odd --prefix --timestamps -f",
        "odd --tail 1",
        "odd --tail 3",
        "odd --tail=5",
        "odd --tail 9223372036854775807",
        "odd --since-time 0001-01-01T00:00:01Z",
        "odd --tail 12 -f",
        "odd --tail -1",
        "odd --since 1h",
        "odd --since-time {middle}",
        "odd --limit-bytes 25",
        "odd --limit-bytes 50 --timestamps --prefix",
        "odd --insecure-skip-tls-verify-backend --ignore-errors --pod-running-timeout 5s",
        "-l kind=odd",
        "-l 'kind in (odd,even)' --tail=-1 --prefix --max-log-requests 1 -f",
        "many",
        "many two",
        "many -c init",
        "marked",
        "again",
        "again -p",
        "job/once",
        "job/once -f --all-pods",
        "jobs.batch/once",
        "svc/odd",
        "deploy/web",
    ],
)
def test_the_same_bytes(things, arguments):
    ours, theirs = both(things, arguments)
    assert theirs.raw
    assert ours.code == 0, ours.err
    assert ours.raw == theirs.raw


@pytest.mark.parametrize(
    "arguments",
    [
        "many --all-containers --prefix",
        "many --all-containers -f",
        "deploy/web --all-pods",
        "-l app=web",
    ],
)
def test_the_same_lines_where_kubectls_order_is_random(things, arguments):
    ours, theirs = both(things, arguments)
    assert len(theirs.raw.splitlines()) > 1
    assert ours.code == 0, ours.err
    assert sorted(ours.raw.splitlines()) == sorted(theirs.raw.splitlines())


@pytest.mark.parametrize("arguments", ["odd --tail 0", "odd --since 1s", "-l kind=none"])
def test_nothing_where_kubectl_prints_nothing(things, arguments):
    for result in both(things, arguments):
        assert result.code == 0
        assert result.raw == b""


@pytest.mark.parametrize(
    "arguments",
    [
        "absent",
        "odd -p",
        "many -c absent",
        "many --all-containers -f --max-log-requests 2",
        "odd -l a=b",
    ],
)
def test_an_error_where_kubectl_has_one(things, arguments):
    for result in both(things, arguments):
        assert result.code != 0
        assert result.raw == b""
        assert result.err
