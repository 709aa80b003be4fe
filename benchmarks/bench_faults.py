"""Followers side by side under faults: lines lost, and how each ends."""

import contextlib
import re
import time

import pytest

from tests.support.processes import ROOT, Running
from tests.support.relay import Relay

PYTHON_CLIENT = """
import sys
from kubernetes import client, config
config.load_kube_config()
response = client.CoreV1Api().read_namespaced_pod_log(\
"writer", sys.argv[1], follow=True, _preload_content=False)
for data in response.stream():
    sys.stdout.buffer.write(data)
    sys.stdout.flush()
"""
KR8S = """
import sys
from kr8s.objects import Pod
for line in Pod.get("writer", namespace=sys.argv[1]).logs(follow=True, timeout=None):
    print(line, flush=True)
"""
WRITER = """
import os, sys, time
count, per_second, width, restart = map(int, sys.argv[1:])
first = count // 2 + 1 if os.path.exists("/dev/shm/ran") else 1
while not os.path.exists("/dev/shm/go"):
    print("ready", flush=True)
    time.sleep(0.5)
for n in range(first, count + 1):
    print(f"n={n};".ljust(width), flush=True)
    if restart and n == count // 2:
        sys.exit(open("/dev/shm/ran", "w").write("x"))
    n % (per_second // 10) or time.sleep(0.1)
"""
# Lines, lines a second, and their width.
SMALL = (3000, 150, 20)
LARGE = (300_000, 7500, 200)
GRACE_SECONDS = 30
SCENARIOS = {
    "No fault": (SMALL, None, 0),
    "Reset every 3 s": (SMALL, ("reset", 3), 0),
    "Close every 3 s": (SMALL, ("close", 3), 0),
    "Stall after 5 s": (SMALL, ("stall", 5), 0),
    "Restart halfway": (SMALL, None, 1),
    "Rotation": (LARGE, None, 0),
    "Rotation, and a reset every 3 s": (LARGE, ("reset", 3), 0),
}


def outcome(follower, count):
    numbers = re.findall(rb"n=(\d+);", bytes(follower.stdout))
    distinct = len(set(numbers))
    lost = count - distinct
    repeated = len(numbers) - distinct
    code = follower.process.poll()
    remarks = [f"{lost:,}"]
    if repeated:
        remarks.append(f"{repeated:,} repeated")
    if b"nemo-k8s: gap" in follower.stderr:
        remarks.append("gap reported")
    remarks.append("still running" if code is None else f"exit {code}")
    return "; ".join(remarks)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_followers(ns, report, scenario):
    load, fault, restart = SCENARIOS[scenario]
    container = {
        "name": "app",
        "image": ns.image,
        "command": ["python3", "-c", WRITER, *map(str, (*load, restart))],
    }
    ns.pod("writer", "", containers=[container], restartPolicy="OnFailure")
    ns.await_phase("writer", "Running")
    commands = {
        "`nemo-k8s pod-logs -f`": ("nemo-k8s", "pod-logs", "-f", "writer"),
        "`kubectl logs -f`": ("kubectl", "logs", "-f", "writer"),
        "stern": ("stern", "-o", "raw", "writer"),
        "Python client": ("python", "-c", PYTHON_CLIENT, ns.name),
        "kr8s": (ROOT / ".venv-kr8s/bin/python", "-c", KR8S, ns.name),
    }
    with contextlib.ExitStack() as stack:
        relay = stack.enter_context(Relay(ns.port))
        relayed = {"KUBECONFIG": ns.write_kubeconfig(port=relay.port)}
        followers = [
            stack.enter_context(Running(*command, env=relayed)) for command in commands.values()
        ]
        for follower in followers:
            follower.expect("ready")
        ns.shell("writer", "touch /dev/shm/go")
        if fault:
            relay.begin(*fault)
        ns.await_phase("writer", "Succeeded")
        time.sleep(GRACE_SECONDS)
        report(
            scenario,
            *(outcome(follower, load[0]) for follower in followers),
            headings=("Scenario", *commands),
        )
