"""Many pods."""

import copy
import secrets
import statistics

from nemo_run_k8s_tracking import State, find_job
from nemo_run_k8s_tracking.streams import scope
from tests.support.fake_objects import captured
from tests.support.processes import Running, eventually, numbered

from .measuring import PeakMemory, faster, medians, stopwatch, timed

GET_ALL = ("kubectl", "get", "pods", "-o", "json")
FILL_THE_TABLE = """
import os, sqlite3, sys, time
rows = [(job_id, time.time()) for job_id in range(1, int(sys.argv[1]) + 1)]
with sqlite3.connect(os.path.expanduser("~/.sky/jobs.db")) as table:
    table.executemany(
        "REPLACE INTO jobs (job_id, job_name, status, submitted_at) \
VALUES (?, 'sweep', 'SUCCEEDED', ?)", rows
    )
"""


def add_pods(ns, numbers):
    """Real SkyPilot pods, with a start script of the real length, that no scheduler will place."""
    real = captured("head")
    container = {"name": "ray-node", "image": ns.image, "args": [secrets.token_hex(30) * 1000]}
    spec = {
        "containers": [{**real["spec"]["containers"][0], **container, "volumeMounts": []}],
        "schedulerName": "none",
    }

    def pod(number):
        metadata = {key: copy.copy(real["metadata"][key]) for key in ("labels", "annotations")}
        metadata["labels"] |= dict.fromkeys(
            ("skypilot-cluster", "skypilot-cluster-name"), f"c{number}-1a2b3c4d"
        )
        metadata["annotations"]["skypilot-cluster-name"] = f"c{number}"
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": metadata | {"name": f"c{number}-1a2b3c4d-head"},
            "spec": spec,
        }

    batches = [numbers[start : start + 100] for start in range(0, len(numbers), 100)]
    scope.parallel_map(lambda batch: ns.create(*map(pod, batch)), batches, width=2)


def test_following_64_pods(ns, report):
    script = """
        echo ready; while [ ! -e /gate/go ]; do sleep 1; done
        exec 3<> <(:)  # a pipe that stays silent, to pause on without starting a process
        for n in $(seq 300); do echo "$HOSTNAME $n"; read -t 0.1 -u 3; done; true
    """
    gate = {
        "volumes": [
            {"name": "gate", "hostPath": {"path": f"/tmp/{ns.name}", "type": "DirectoryOrCreate"}}
        ]
    }
    container = ns.container(script) | {"volumeMounts": [{"name": "gate", "mountPath": "/gate"}]}
    for number in range(64):
        ns.pod(f"p{number}", "", {"labels": {"app": "many"}}, containers=[container], **gate)
    ns.kubectl("wait", "--for=condition=Ready", "pods", "--all", "--timeout=280s")
    expected = {line for number in range(64) for line in numbered(300, f"p{number}").splitlines()}
    flags = ("-l", "app=many", "--tail=-1", "--max-log-requests=64")
    with (
        Running("nemo-k8s", "pod-logs", "-f", *flags) as ours,
        Running("stern", "-o", "raw", *flags) as stern,
    ):
        peaks = [PeakMemory(each.process.pid) for each in (ours, stern)]
        eventually(lambda: ours.stdout.count(b"ready") == stern.stdout.count(b"ready") == 64, 120)
        ns.shell("p0", "touch /gate/go")
        assert ours.finish(300).raw.count(b"\n") == len(expected) + 64
        cells = [
            f"{len(expected - set(bytes(each.stdout).splitlines()))} lost, {peak.megabytes:.0f} MB"
            for each, peak in zip((ours, stern), peaks, strict=True)
        ]
    report("Following 64 pods", cells[0], f"stern {cells[1]}", "", "0 lost, under 200 MB")


def test_ls_of_many_jobs(ns, report):
    head = ns.stand_in("true")

    def cpu_seconds(jobs):
        ns.kubectl("exec", head, "--", "python3", "-c", FILL_THE_TABLE, jobs)
        runs = [timed("nemo-k8s", "ls") for _ in range(3)]
        assert runs[0].size > 30 * jobs
        return statistics.median(run.cpu_seconds for run in runs)

    few = cpu_seconds(500)
    many = cpu_seconds(5000)
    ours = f"{few:.2f} s, then {many:.2f} s of CPU"
    report(
        "`ls` over 500, then 5,000 jobs", ours, "", f"{many / few:.1f} times as much", "at most 12"
    )


def test_2000_pods(ns, report):
    add_pods(ns, range(200))
    few = min(timed("nemo-k8s", "ls").seconds for _ in range(3))
    add_pods(ns, range(200, 2000))

    pair = medians(
        lambda: timed("nemo-k8s", "status", "c1234").seconds, lambda: timed(*GET_ALL).seconds, 3
    )
    report(
        "Finding a cluster by name among 2,000 pods",
        *faster(*pair, "kubectl get pods -o json"),
        "5 times",
    )

    job = find_job("c1234")
    assert job.status().state is State.PENDING
    by_label = (*GET_ALL, "-l", "skypilot-cluster-name=c1234-1a2b3c4d")
    ours, theirs = medians(
        lambda: stopwatch(job.status),
        lambda: timed(*by_label).seconds - timed("kubectl", "version", "--client").seconds,
        15,
    )
    report(
        "A pinned job among them, start-up aside",
        f"{ours:.3f} s",
        f"`kubectl get pods -l` {theirs:.3f} s",
        f"{theirs / ours:.1f} times as fast",
        "no slower",
    )

    runs = [timed("nemo-k8s", "ls") for _ in range(3)]
    many = sorted(run.seconds for run in runs)[1]
    report("`ls` over 2,000 pods", *faster(many, pair[1], "kubectl get pods -o json"), "2 times")
    growth = f"{many / few:.1f} times the time of 200"
    report(
        "Its memory, and its growth",
        f"{max(run.megabytes for run in runs):.0f} MB",
        "",
        growth,
        "under 200 MB; linear",
    )
