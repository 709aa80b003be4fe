"""What we cost while nothing happens."""

import time

import psutil
import pytest

from tests.support.processes import ROOT, Running, run
from tests.support.relay import Relay

from .measuring import medians

SECONDS = 60
TICKS_IN_POD = (
    "for p in $(grep -la 'sys[.]stdin' /proc/[0-9]*/cmdline); "
    "do cut -d' ' -f14,15 ${p%cmdline}stat; done"
)
FIFTY_WAITS_SECONDS = 200  # Each wait reads its pods once in that time.
FIFTY_WAITS = """
import threading
from nemo_run_k8s_tracking import find_job
for job in [find_job("train", job_id) for job_id in range(1, 51)]:
    threading.Thread(target=job.wait).start()
print("waiting", flush=True)
"""


@pytest.fixture
def relay(ns):
    """A connection carries many requests, so they are counted where kubectl has taken TLS off."""
    with Running("kubectl", "proxy", "--port=0", "--reject-paths=^$") as plain:
        plain.expect("\n")
        with Relay(int(plain.stdout.rpartition(b":")[2])) as counting:
            yield counting


@pytest.mark.parametrize("command", ["logs -f", "wait"])
def test_a_quiet_job(ns, relay, report, command):
    head = ns.stand_in("sleep 3600")
    kubeconfig = ns.write_kubeconfig(port=relay.port, scheme="http")
    with Running("nemo-k8s", *command.split(), "train", "--kubeconfig", kubeconfig) as quiet:
        time.sleep(5)

        def counters():
            cpu_here = sum(psutil.Process(quiet.process.pid).cpu_times()[:2])
            cpu_in_pod = sum(map(int, ns.shell(head, TICKS_IN_POD).split())) / 100
            return relay.requests, cpu_here, cpu_in_pod

        before = counters()
        time.sleep(SECONDS)
        requests, here, there = (
            after - start for after, start in zip(counters(), before, strict=True)
        )
        assert quiet.process.poll() is None
    ours = f"a request in {SECONDS / requests:.1f} s" if requests else f"no request in {SECONDS} s"
    ours += f"; {here / SECONDS:.1%} of a core here, {there / SECONDS:.1%} in the pod"
    report(f"A quiet `nemo-k8s {command}`", ours, "", "", "one in 5 s; under 2%")


def test_fifty_waits(ns, relay, report):
    """One job runs, and the others are queued behind it."""
    ns.stand_in(jobs=[{"name": "train", "run": "sleep 3600"}] * 50)
    kubeconfig = ns.write_kubeconfig(port=relay.port, scheme="http")
    with Running("python", "-c", FIFTY_WAITS, env={"KUBECONFIG": kubeconfig}) as waits:
        waits.expect("waiting", timeout=300)
        time.sleep(45)
        before = relay.requests
        time.sleep(FIFTY_WAITS_SECONDS)
        rate = (relay.requests - before) / FIFTY_WAITS_SECONDS
        threads = psutil.Process(waits.process.pid).num_threads()
        assert waits.stderr == b""
    ours = f"{rate:.2f} requests a second; {threads - 51} threads of ours"
    report("Fifty waits in one process", ours, "", "", "at most 1 a second")


def test_the_start_of_any_python(report):
    """The time of the `.pth` file's line, in an interpreter that has imported only `site`."""
    program = (
        "import site, sys, time; sys.path.append(sys.argv[1]); "
        "t = time.perf_counter(); exec(sys.argv[2]); print(time.perf_counter() - t)"
    )
    line = (ROOT / "nemo_run_k8s_tracking.pth").read_text()
    ours, empty = medians(
        *(
            lambda code=code: float(run("python", "-Sc", program, ROOT, code).out)
            for code in (line, "pass")
        ),
        31,
    )
    report("Start of any Python", f"{(ours - empty) * 1000:.1f} ms more", "", "", "at most 3 ms")
