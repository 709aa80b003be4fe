"""Both kinds of log under faults: 0 lost, 0 repeated, and an end of their own."""

import contextlib
import os
import signal

import pytest

from nemo_run_k8s_tracking import find_job, pod_logs
from tests.support.containers import job_log
from tests.support.processes import Running, eventually, nemo_k8s, numbered, raw
from tests.support.relay import Relay

from ..cluster import tool

GATE = "while [ ! -e /tmp/{0} ]; do sleep 0.1; done"
STEADY = (
    "echo line 1; "
    + GATE.format("go")
    + "; for n in $(seq 2 1500); do echo line $n; [ $((n % 10)) = 0 ] && sleep 0.08; done; true"
)
FAULTS = {
    "reset": {"fault": "reset", "seconds": 2},
    "close": {"fault": "close", "seconds": 2},
    "stall": {"fault": "stall", "seconds": 4},
    "reset at any byte": {"fault": "reset", "size": range(1000, 40_000)},
    "close at any byte": {"fault": "close", "size": range(1000, 40_000)},
}


@contextlib.contextmanager
def followers(ns, kubeconfigs, script=STEADY):
    """Yield a follower of each kind for each kubeconfig.

    By then all have the first line, and the writers are let go.
    """
    ns.pod("plain", script)
    head = ns.stand_in(script)
    with contextlib.ExitStack() as stack:
        started = {
            (name, kind[0]): stack.enter_context(
                Running(
                    "nemo-k8s",
                    *kind,
                    "-f",
                    "--kubeconfig",
                    file,
                    env={"NEMO_K8S_HOME": f"{file}.record"},
                )
            )
            for name, file in kubeconfigs.items()
            for kind in (("logs", "train"), ("pod-logs", "plain"))
        }
        for follower in started.values():
            follower.expect("line 1\n")
        for pod in ("plain", head):
            ns.shell(pod, "touch /tmp/go")
        yield started


def assert_whole(started, expected):
    for name, follower in started.items():
        result = follower.finish(240)
        is_whole = result.raw == expected  # pytest would take minutes to show the difference.
        assert result.code == 0, (name, result.err)
        assert is_whole, (name, len(result.raw), result.err)
        assert "gap" not in result.err, name


def test_resets_closes_and_stalls(ns):
    with contextlib.ExitStack() as stack:
        relays = {name: stack.enter_context(Relay(ns.port, **how)) for name, how in FAULTS.items()}
        kubeconfigs = {name: ns.write_kubeconfig(port=relay.port) for name, relay in relays.items()}
        with followers(ns, kubeconfigs) as started:
            assert_whole(started, numbered(1500))
    assert min(relay.faults for relay in relays.values()) >= 2


def test_429_and_5xx_between_resets(ns):
    """The relay can answer for the API server only where kubectl has taken TLS off."""
    with Running("kubectl", "proxy", "--port=0", "--reject-paths=^$") as plain:
        plain.expect("\n")
        with (
            Relay(int(plain.stdout.rpartition(b":")[2])) as relay,
            followers(
                ns, {"refused": ns.write_kubeconfig(port=relay.port, scheme="http")}
            ) as started,
        ):
            relay.answers = iter([429, 500, 502, 503, 504, *[None] * 6] * 3)
            relay.begin("reset", seconds=2)
            assert_whole(started, numbered(1500))
    assert relay.refused >= 5


def test_a_token_that_stops_working(ns):
    ns.account("reader", level="full")
    token = ns.folder / "token"

    def replace_token():
        """A token bound to a secret dies with it; none may expire in less than ten minutes."""
        ns.kubectl("delete", "secret", "anchor", "--ignore-not-found")
        ns.kubectl("create", "secret", "generic", "anchor")
        binding = ("--bound-object-kind=Secret", "--bound-object-name=anchor")
        token.write_bytes(ns.kubectl("create", "token", "reader", *binding))

    replace_token()
    runs = ns.folder / "runs"
    login = f'echo >>{runs}; printf \'{{"status": {{"token": "%s"}}}}\' $(cat {token})'
    script = STEADY + "; " + GATE.format("end")
    with Relay(ns.port, "reset", seconds=2) as relay:
        file = ns.write_kubeconfig(
            user={"exec": {"command": "sh", "args": ["-c", login]}}, port=relay.port
        )
        with followers(ns, {"plugin": file}, script) as started:
            replace_token()
            eventually(lambda: len(runs.read_text()) >= 4)
            for pod in ("plain", "train-1a2b3c4d-head"):
                ns.shell(pod, "touch /tmp/end")
            assert_whole(started, numbered(1500))


@pytest.mark.owns_cluster
@pytest.mark.alone
def test_an_api_server_restart(ns):
    with followers(ns, {"direct": ns.kubeconfig}) as started:
        tool("docker", "exec", os.environ["E2E_NODE"], "pkill", "-KILL", "kube-apiserver")
        assert_whole(started, numbered(1500))
    eventually(lambda: tool("kubectl", "get", "--raw", "/readyz", check=False) == b"ok", 120)


def test_a_container_that_restarts(ns):
    script = (
        "echo x >>/dev/shm/runs; run=$(wc -l </dev/shm/runs); "
        'seq -f "run $run %.0f" 500; sleep 2; [ $run = 3 ]'
    )
    ns.pod("flaky", script, restartPolicy="OnFailure")
    result = nemo_k8s("pod-logs", "-f", "flaky")
    assert result.code == 0
    assert result.raw == b"".join(numbered(500, f"run {run}") for run in (1, 2, 3))
    assert result.err.count("restarted") == 2
    assert "gap" not in result.err


def test_a_long_line_whose_newline_comes_late(ns):
    ns.pod(
        "long",
        r"echo short; sleep 2; head -c 3000000 /dev/zero | tr '\0' x; sleep 3; echo; printf end",
    )
    result = nemo_k8s("pod-logs", "-f", "long")
    assert result.code == 0
    assert [len(line) for line in result.raw.split(b"\n")] == [5, 3_000_000, 3]
    assert "gap" not in result.err


def test_a_tail_that_begins_within_a_long_line(ns):
    digits = r"seq 20000 | tr '\n' ' '"
    ns.pod("bar", f"{digits}; touch /tmp/written; {GATE.format('go')}; echo; echo done")
    # An exec can work before the status says so, and no tail applies to a container yet to start.
    ns.await_phase("bar", "Running")
    eventually(lambda: ns.kubectl("exec", "bar", "--", "ls", "/tmp/written", check=False))
    with Running("nemo-k8s", "pod-logs", "-f", "bar", "--tail", 1) as follower:
        follower.expect("1")
        ns.shell("bar", "touch /tmp/go")
        result = follower.finish()
    assert result.raw.endswith(b"20000 \ndone\n")
    assert ns.kubectl("logs", "bar").endswith(result.raw)
    assert "gap" not in result.err


def test_an_init_container_that_fails(ns):
    ns.pod(
        "stuck", "echo never", initContainers=[ns.container("echo no such bucket; exit 3", "fetch")]
    )
    result = nemo_k8s("pod-logs", "-f", "stuck")
    assert result.code == 1
    assert "Init container fetch of pod stuck exited with code 3" in result.err
    assert raw(job_log()) == b"no such bucket\n"


def test_an_init_container_in_a_crash_loop(ns):
    init = ns.container("echo no such bucket; exit 3", "fetch")
    ns.pod("stuck", "echo never", initContainers=[init], restartPolicy="OnFailure")
    with Running("nemo-k8s", "pod-logs", "-f", "stuck") as follower:
        follower.expect(
            "Init container fetch of pod stuck exited with code 3, and is being restarted"
        )
    with job_log(follow=True) as stream:
        assert next(stream).text == "no such bucket"


def test_a_jobs_log_has_the_run_that_crashed(ns):
    first = (
        r"seq -f 'line %.0f' 20000; head -c 100000 /dev/zero | tr '\0' x; echo; "
        "touch /dev/shm/ran; exit 1"
    )
    ns.pod(
        "again",
        f"if [ -e /dev/shm/ran ]; then echo again; sleep 900; else {first}; fi",
        restartPolicy="OnFailure",
    )
    eventually(lambda: ns.kubectl("logs", "again", check=False) == b"again\n")
    eventually(lambda: ns.get("pod", "again")["status"]["containerStatuses"][0]["restartCount"])
    ending = b"x" * 100_000 + b"\nagain\n"
    assert raw(job_log()) == numbered(20_000) + ending
    assert raw(job_log(tail=3)) == b"line 20000\n" + ending
    assert raw(job_log(tail_bytes=100_010)) == b"line 20000\n" + ending


def test_rotation_while_connected_loses_nothing_and_while_away_is_a_gap(ns):
    pad = "x" * 200
    writer = (
        "import time\n"
        "for n in range(1, 120001):\n"
        f" print('{pad}', n, flush=True)\n"
        " n % 1000 or time.sleep(0.25)"
    )
    ns.pod("busy", f'echo first; {GATE.format("go")}; python3 -c "{writer}"; sleep 12; echo last')
    with Relay(ns.port) as relay:
        away = pod_logs("busy", follow=True, kubeconfig=ns.write_kubeconfig(port=relay.port))
        with Running("nemo-k8s", "pod-logs", "-f", "busy") as connected:
            connected.expect("first")
            assert next(away).text == "first"
            relay.down = True
            ns.shell("busy", "touch /tmp/go")
            result = connected.finish(200)
        relay.down = False
        recovered = [line.text for line in away]
    assert result.raw == b"first\n" + numbered(120_000, pad) + b"last\n", result.err
    assert recovered[-1] == "last"
    assert len(recovered) < 120_000
    (gap,) = away.gaps
    assert "rotated" in gap.message


def test_a_jobs_next_pod_and_a_later_container_are_picked_up(ns):
    spec = {"backoffLimit": 1, "template": {"spec": ns.pod_spec("echo $HOSTNAME; sleep 6; exit 1")}}
    ns.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "retry"}, "spec": spec}
    )
    ns.pod("host", "echo host; " + GATE.format("go"))
    with (
        Running("nemo-k8s", "pod-logs", "-f", "job/retry") as job,
        Running("nemo-k8s", "pod-logs", "-f", "host", "--all-containers") as pod,
    ):
        pod.expect("host\n")
        ns.kubectl(
            "debug", "host", "--image", ns.image, "--profile=general", "--", "echo", "visitor"
        )
        pod.expect("visitor\n")
        ns.shell("host", "touch /tmp/go")
        assert pod.finish().out == "host\nvisitor\n"
        attempts = job.finish().out.split()
    pods = ns.get("pods", "-l", "job-name")["items"]
    assert sorted(attempts) == sorted(each["metadata"]["name"] for each in pods)
    assert len(attempts) == 2


def test_a_burst_before_a_crash_every_time(ns):
    burst = {"name": "burst", "run": "sleep 2; seq -f 'line %.0f' 300000; echo crash; exit 1"}
    ns.stand_in(jobs=[burst] * 3)
    for follower in [Running("nemo-k8s", "logs", "-f", "train", "--job", job) for job in (1, 2, 3)]:
        result = follower.finish()
        is_whole = result.raw == numbered(300_000) + b"crash\n"
        assert result.code == 100
        assert is_whole


@pytest.mark.parametrize("how", ["Ctrl-C", "killed", "abandoned"])
def test_nothing_is_left_in_the_pod(ns, how):
    head = ns.stand_in("echo up; sleep 600")

    def our_programs():
        return ns.shell(head, "grep -la 'sys[.]stdin' /proc/[0-9]*/cmdline || true").split()

    if how == "abandoned":
        stream = find_job("train").logs(follow=True)
        next(stream)
        assert our_programs()
        del stream
    else:
        with Running("nemo-k8s", "logs", "-f", "train") as follower:
            follower.expect("up\n")
            assert our_programs()
            follower.process.send_signal(signal.SIGINT if how == "Ctrl-C" else signal.SIGKILL)
            assert "Traceback" not in follower.finish().err
    eventually(lambda: not our_programs(), 10)
