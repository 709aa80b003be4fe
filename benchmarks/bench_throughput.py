"""Large logs, beside kubectl."""

from nemo_run_k8s_tracking import find_job
from tests.support.processes import eventually

from .measuring import medians, timed

LINE = (
    "step 1234 | loss 2.3456 | lr 3.0e-4 | "
    "45%|████▌     | 450/1000 [01:23<01:42, 5.39it/s] | tokens/s 123456"
)
LOG = "/root/sky_logs/1-train/tasks/run.log"


def rates(ours, theirs, size, peer):
    def seconds(command):
        run = timed(*command)
        assert run.size == size
        return run.transfer_seconds

    mine, other = medians(lambda: seconds(ours), lambda: seconds(theirs), 15)
    return (
        f"{size / mine / 1e6:.1f} MB/s",
        f"`{peer}` {size / other / 1e6:.1f} MB/s",
        f"{other / mine:.2f} of its rate",
    )


def test_a_job_log(ns, report):
    head = ns.stand_in("echo; sleep 3600")
    eventually(lambda: list(find_job("train").logs()))
    ours = ("nemo-k8s", "logs", "train")
    for size in (200 * 10**6, 2 * 10**9):
        ns.shell(head, f"yes '{LINE}' | head -c {size} >{LOG}; sync")
        if size < 10**9:
            theirs = ("kubectl", "exec", head, "--", "cat", LOG)
            cells = rates(ours, theirs, size, "kubectl exec POD -- cat")
            report("A 200 MB job log to a file", *cells, "0.8")
        run = timed(*ours)
        assert run.size == size
        report(
            f"Memory for a {size // 10**6:,} MB job log",
            f"{run.megabytes:.0f} MB",
            "",
            "",
            "under 150 MB",
        )


def test_a_container_log(ns, report):
    ns.pod("plain", f"yes '{LINE}' | head -n 68000")
    ns.await_phase("plain", "Succeeded")
    size = len(ns.kubectl("logs", "plain"))
    assert size > 7.5e6
    ours = ("nemo-k8s", "pod-logs", "plain")
    theirs = ("kubectl", "logs", "plain")
    report("An 8 MB container log", *rates(ours, theirs, size, "kubectl logs"), "0.9")
