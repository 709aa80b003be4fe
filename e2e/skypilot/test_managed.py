"""Real managed jobs, whose controller runs in the server."""

from tests.support.processes import eventually

from ..user import ENDPOINT, LAUNCH_SECONDS, states

SERVER_DOWN = {ENDPOINT: "http://127.0.0.1:1"}


def head_pod(user, job_id):
    pods = user.namespace.get("pods")["items"]
    ours = [pod for pod in pods if pod["metadata"].get("annotations", {}).get("skypilot-managed-job-id") == str(job_id)]
    return ours[0]["metadata"]["name"] if ours else None


def test_a_job_is_followed_through_a_recovery(user):
    user.launch(
        "managed", "echo began at $(date +%s%N); while [ ! -e /tmp/go ]; do sleep 0.2; done; echo finished", "--managed"
    )
    job_id = user.status("managed")["job_id"]
    eventually(lambda: head_pod(user, job_id), LAUNCH_SECONDS)
    with user.start("nemo-k8s", "logs", "-f", "managed") as follower:
        follower.expect("began at", LAUNCH_SECONDS)
        eventually(lambda: states(user.nemo("status", "managed")) == ["RUNNING"])

        by_pods = user.status(f"managed/{job_id}", **SERVER_DOWN)
        assert (by_pods["state"], by_pods["source"]) == ("RUNNING", "kubernetes")
        refused = user.run("nemo-k8s", "cancel", "managed", **SERVER_DOWN)
        assert (refused.code, "only the server can cancel" in refused.err) == (1, True)

        user.namespace.kubectl("delete", "pod", head_pod(user, job_id), "--grace-period=1")
        assert user.status("managed")["state"] in ("RUNNING", "STARTING")
        follower.expect("has been recovered", LAUNCH_SECONDS)
        eventually(lambda: follower.stdout.count(b"began at") == 2, 120)
        user.namespace.shell(head_pod(user, job_id), "touch /tmp/go")
        result = follower.finish(LAUNCH_SECONDS)

    assert result.code == 0, result.err
    assert (
        len({line for line in result.out.splitlines() if line.startswith("began at")})
        == result.out.count("began at")
        == 2
    )
    assert result.out.endswith("finished\n")
    end = user.status(f"managed/{job_id}")
    assert (end["state"], end["confirmed"], end["restarts"]) == ("SUCCEEDED", True, 1)
    assert "finished\n" in user.nemo("logs", "managed").out


def test_logs_and_cancel_through_the_server_alone(user):
    alone = {"KUBECONFIG": "/nonexistent"}
    user.launch("stopped", "echo working; sleep 600", "--managed", **alone)
    with user.start("nemo", "experiment", "logs", "stopped", **alone) as follower:
        follower.expect("working", LAUNCH_SECONDS)
        user.nemo("cancel", "stopped", **alone)
        assert follower.finish(LAUNCH_SECONDS).out.count("working\n") == 1
    assert states(user.nemo("status", "stopped", **alone)) == ["CANCELLED"]
