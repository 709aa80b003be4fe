"""A real two-node training meets three faults: under `supervise`, and as a SkyPilot managed job."""

import json
import os
import time
import urllib.request

import pytest

from e2e import training
from e2e.training import Training
from e2e.user import LAUNCH_SECONDS
from tests.support.processes import ROOT

STEPS = 40
FAULTS = {
    "kill": "A rank is killed",
    "hold": "A worker pod is deleted",
    "hang": "It hangs, and logs",
}
PLAN = f"{STEPS} kill@8 hold@18 hang@28"
TYPO = f"{STEPS} typo@2"
STALLED_SECONDS = 60
PATIENCE_SECONDS = 5 * STALLED_SECONDS
HEADINGS = ("Fault", "Under", "To the next new step", "Our share", "Launches")


@pytest.fixture(autouse=True)
def installed(user):
    training.install(user)


def launch(user, *arguments):
    launched = training.start(user, *arguments).finish(LAUNCH_SECONDS)
    assert launched.code == 0, launched


def delete_the_worker(user, run, name):
    run.await_event("hold")
    training.delete_worker(user, name)
    return time.time()


def recovery(run, began_at):
    """Return the time from then to the first step that no launch had done before."""
    steps = [(at, int(event)) for at, event in run.events() if event.isdecimal()]
    best = max(step for at, step in steps if at < began_at)
    news = [at for at, step in steps if step > best]
    return f"{news[0] - began_at:.0f} s" if news else f"not within {PATIENCE_SECONDS} s"


def times_of_faults(run, deleted_at):
    return {event: at for at, event in run.events() if event in FAULTS} | {"hold": deleted_at}


def times_of_requests(user, name):
    address = f"{user.server.endpoint}/api/status?all_status=true"
    with urllib.request.urlopen(address, timeout=60) as answer:
        return sorted(each["created_at"] for each in json.load(answer) if each["name"] == name)


@pytest.mark.timeout(3000)
def test_under_supervise(user, report):
    run = Training("ours", "train")
    launch(user, "ours", f"train={PLAN}")
    with user.start("nemo-k8s", "supervise", "ours", "--stalled", STALLED_SECONDS) as supervisor:
        deleted_at = delete_the_worker(user, run, "ours")
        ended = supervisor.finish(2 * LAUNCH_SECONDS)
    assert ended.code == 0, ended
    status = user.status("ours")
    killed, _, _ = status["earlier_attempts"]
    began = times_of_faults(run, deleted_at)
    visible = {
        "kill": killed["ended_at"],
        "hold": deleted_at,
        "hang": began["hang"] + STALLED_SECONDS,
    }
    requests = times_of_requests(user, "sky.launch")[1:]
    for (fault, words), requested_at in zip(FAULTS.items(), requests, strict=True):
        share = f"{requested_at - visible[fault]:.1f} s"
        report(words, "`supervise`", recovery(run, began[fault]), share, "1", headings=HEADINGS)
    assert user.run("sky", "down", "-y", status["cluster"]).code == 0

    launch(user, "calm", f"train={STEPS}", f"typo={TYPO}", "--retries", 3, "--wait")
    assert run.weights() == Training("calm", "train").weights()
    launches = Training("calm", "typo").count("launch")
    assert launches == 1
    report("A `KeyError`", "`supervise`", "", "", f"{launches}", headings=HEADINGS)
    assert user.run("sky", "down", "-y", user.status("calm")["cluster"]).code == 0


@pytest.mark.timeout(3000)
def test_as_a_managed_job(user, report):
    run = Training("theirs", "peer")
    launch(user, "theirs", f"peer={PLAN}", "--managed", "--retries", 3)
    deleted_at = delete_the_worker(user, run, "peer")
    run.await_event("hang")
    time.sleep(PATIENCE_SECONDS)
    began = times_of_faults(run, deleted_at)
    launched = [at for at, event in run.events() if event == "launch"]
    ends = [*list(began.values())[1:], time.time()]
    for (fault, words), end in zip(FAULTS.items(), sorted(ends), strict=True):
        count = sum(began[fault] < at < end for at in launched)
        report(words, "SkyPilot", recovery(run, began[fault]), "", f"{count}", headings=HEADINGS)

    # Our supervisor can do for a managed job what its controller does not.
    ended = user.run("nemo-k8s", "supervise", "theirs", "--stalled", STALLED_SECONDS)
    assert ended.code == 0, ended
    assert user.status("theirs")["attempt"] == 2

    launch(user, "typo", f"typo={TYPO}", "--managed", "--retries", 3)
    assert user.start("nemo-k8s", "wait", "typo").finish(3 * LAUNCH_SECONDS).code == 100
    launches = Training("typo", "typo").count("launch")
    report("A `KeyError`", "SkyPilot", "", "", f"{launches}", headings=HEADINGS)


def test_the_example(user):
    image = os.environ.get("E2E_SKY_IMAGE")
    ran = user.run("python", ROOT / "examples/keep_going.py", *filter(None, [image]))
    assert ran.code == 0, ran
    assert "attempt 2 resumes after step 3" in ran.out, ran.out + ran.err
    assert user.status("keep-going")["state"] == "SUCCEEDED"
