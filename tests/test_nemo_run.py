"""The real NeMo Run, with the hook that installing the package put in place."""

import importlib
import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from nemo_run_k8s_tracking import AmbiguousTargetError, State, find_job

from .support import experiment as launcher
from .support.background import our_threads, when
from .support.fake_api import Refusal
from .support.fake_objects import SkyCluster
from .support.fixtures import isolate
from .support.processes import Running, nemo_k8s

pytestmark = pytest.mark.nemo


@pytest.fixture(scope="module")
def nemo_run(tmp_path_factory):
    """It and SkyPilot note the home folder and stderr as they are imported, so that happens outside any one test."""
    with pytest.MonkeyPatch.context() as patch:
        isolate(patch, tmp_path_factory.mktemp("home"))
        patch.setattr(sys, "stderr", sys.__stderr__)  # or a logging handler would later close pytest's
        return importlib.import_module("nemo_run")


@pytest.fixture
def nemo(nemo_run, home, monkeypatch):
    """NeMo Run in this process, which remembers nothing from the last test."""
    from nemo_run_k8s_tracking.nemo import apps

    monkeypatch.setattr(apps, "_apps", {})
    monkeypatch.setattr("nemo_run.config._NEMORUN_HOME", str(home / "nemo_run"))
    for module in ("skypilot", "skypilot_jobs"):
        scheduler = sys.modules[f"nemo_run.run.torchx_backend.schedulers.{module}"]
        monkeypatch.setattr(scheduler, "SKYPILOT_JOB_DIRS", str(home / "jobs.json"))
    return nemo_run


@pytest.fixture
def launch(nemo, home, monkeypatch):
    """Launch, and return the experiment as a later process would load it; `pinned=False` is before our install."""
    from nemo_run_k8s_tracking.nemo import apps

    def launch(*tasks, pinned=True, title="exp", **options):
        with monkeypatch.context() as patch:
            if not pinned:
                patch.setattr(apps, "pin_at_launch", lambda *_: None)
            launcher.launch(title, "train", tasks or ["train"], patch.setattr, skip_status_at_exit=True, **options)
        for thread in our_threads():
            thread.join()
        apps._apps.clear()
        return nemo.Experiment.from_title(title)

    return launch


@pytest.fixture
def scheduler(nemo):
    from nemo_run.run.torchx_backend.schedulers.skypilot import create_scheduler

    return create_scheduler("test")


def states(experiment):
    with experiment:
        return [str(job.status(experiment._runner)) for job in experiment.jobs]


def app_id(experiment):
    return experiment.jobs[0].handle.rpartition("/")[2]


def test_status_logs_and_cancel(api, sky, nemo, launch, capfd):
    sky.submit("train")
    sky.write(b"loss 1\nother\n", job_id=2)
    experiment = launch(first_job=2)
    assert states(experiment) == ["RUNNING"]
    elsewhere = nemo.Experiment.from_title("exp")
    with when(api.runs_a_command, lambda: sky.write(b"loss 2\n", job_id=2), lambda: elsewhere.cancel("train")):
        experiment.logs("train", regex="loss")
    out = capfd.readouterr().out
    assert (re.findall(r"^(?:loss \d|other)$", out, re.MULTILINE), sky.states()) == (
        ["loss 1", "loss 2"],
        ["RUNNING", "CANCELLED"],
    )


def test_a_launch_pins_the_job_and_its_end_then_needs_no_network(api, sky, launch, home, monkeypatch):
    monkeypatch.setenv("SKYPILOT_API_SERVER_ENDPOINT", "http://me:hunter2@127.0.0.1:1")
    experiment = launch()
    (pin,) = [json.loads(file.read_text()) for file in home.rglob("pin.json")]
    assert (pin["uid"], pin["context"], pin["endpoint"]) == (sky.head["metadata"]["uid"], "fake", "http://127.0.0.1:1")
    sky.set("FAILED_DRIVER")
    assert states(experiment) == ["FAILED"]
    api.requests.clear()
    assert (states(experiment), api.requests) == (["FAILED"], [])


def test_an_experiment_from_before_the_install_is_not_confused_with_a_later_launch(api, sky, launch, home):
    experiment = launch(pinned=False)
    for name in ("_CONFIG", "_TASKS"):
        os.utime(Path(experiment._exp_dir, name), (time.time() - 120, time.time() - 120))
    status = find_job(experiment._id).status()
    assert (status.state, status.reason) == (State.UNKNOWN, "Gone")
    assert nemo_k8s("cancel", experiment._id).code == 102
    api.clock_ahead = 120  # The same times, but explained by the cluster's clock.
    assert find_job(experiment._id).status().state is State.RUNNING


def test_an_end_that_was_saved_by_the_clusters_name_is_the_experiments_too(sky, launch):
    experiment = launch(pinned=False)
    sky.set("SUCCEEDED")
    find_job("train")
    sky.delete()
    assert find_job(experiment._id).status().state is State.SUCCEEDED


def test_a_title_that_is_also_another_cluster_is_ambiguous(api, sky, launch):
    launch(title="other")
    SkyCluster(api, "other").submit()
    with pytest.raises(AmbiguousTargetError, match="both an experiment's title and a cluster"):
        find_job("other")


def test_several_tasks_need_picking(sky, launch):
    sky.submit("evaluate", "PENDING")
    launch("train", "evaluate")
    with pytest.raises(AmbiguousTargetError, match=r"(?s)--task train.*--task evaluate"):
        find_job("exp")
    assert find_job("exp", task="evaluate").status().job_id == find_job("exp", task=1).status().job_id == 2


def test_with_no_source_the_state_is_unknown_with_one_warning_and_cancel_says_it_failed(api, sky, launch, capfd):
    experiment = launch()
    api.refusals.append(Refusal(401))
    assert states(experiment) == states(experiment) == ["UNKNOWN"]
    assert capfd.readouterr().err.count("UNKNOWN for now") == 1
    experiment.cancel("train")
    assert "cannot cancel" in capfd.readouterr().err


def test_an_inferred_end_does_not_stop_a_cancel(api, launch):
    cluster = SkyCluster(api, nodes=2)
    cluster.submit()
    experiment = launch()
    cluster.delete(1)
    assert states(experiment) == ["FAILED"]
    experiment.cancel("train")
    assert cluster.states() == ["CANCELLED"]


@pytest.mark.parametrize("may_exec", [True, False])
def test_a_wait_ends_when_the_pods_are_gone(api, sky, launch, may_exec):
    api.refusals += [] if may_exec else [Refusal(403, "/exec")]
    (job,) = launch().jobs
    api.requests.clear()
    with when(lambda: len(api.asked("/exec")) >= 2, sky.delete):
        job.wait()
    assert str(job.state) == "UNKNOWN"


def test_the_torchx_scheduler(sky, launch, scheduler):
    from torchx.specs import AppStatus

    app = app_id(launch())
    sky.write(b"loss 1\nother\n")
    assert list(scheduler.log_iter(app, "train", regex="loss")) == ["loss 1\n"]
    assert [(each.app_id, str(each.state)) for each in scheduler.list()] == [(app, "RUNNING")]
    with pytest.raises(ValueError, match="only the combined stream"):
        scheduler.log_iter(app, "train", streams="stderr")

    following = scheduler.log_iter(app, "train", should_tail=True)
    assert next(following) == "loss 1\n"
    sky.write(b"last\n")
    sky.set("FAILED", exit_codes="137,3")
    assert list(following) == ["other\n", "last\n"]
    described = scheduler.describe(app)
    assert (str(described.state), described.msg) == ("FAILED", "The job failed with exit code 3.")
    assert json.loads(described.structured_error_msg)["message"]["errorCode"] == 3
    assert "exitcode: 3" in AppStatus(described.state, roles=described.roles_statuses).format()
    assert scheduler.describe("no-app-id") is None


def test_the_executors_status_keeps_its_shape(sky, launch, nemo):
    cluster_status, details = nemo.SkypilotExecutor.status(app_id(launch()))
    assert (cluster_status.value, details["status"].value, details["job_id"]) == ("UP", "RUNNING", 1)


def test_a_managed_launch_does_not_crash_on_the_list_of_ids(api, launch, nemo):
    assert app_id(launch(managed=True)) == "train___train___1"
    assert nemo.SkypilotJobsExecutor.parse_app("c___train___[1]") == ("c", "train", 1)


def test_another_executor_is_left_alone(nemo, home):
    with nemo.Experiment("local") as experiment:
        experiment.add(nemo.Script(inline="true"), executor=nemo.LocalExecutor(), name="here")
        experiment.run(sequential=True)
    assert (str(experiment.jobs[0].state), (home / "record").exists()) == ("SUCCEEDED", False)


def test_a_waiting_run_from_one_task_to_the_next(api, nemo):
    cluster = SkyCluster(api, nodes=2)
    cluster.submit()
    cluster.submit("evaluate", "FAILED")
    cluster.write(b"one\n", node=1)
    cluster.write(b"two\n", job_id=2)
    with Running(sys.executable, launcher.__file__, "exp", "train", "train", "evaluate") as script:
        script.expect("(worker1) one")
        assert states(nemo.Experiment.from_title("exp")) == ["RUNNING", "UNSUBMITTED"]
        assert find_job("exp").status().job_id == 1
        assert b"launched evaluate" not in script.stdout
        cluster.write(b"last\n")
        cluster.set("SUCCEEDED")
        result = script.finish()
    assert re.findall(r"launched \w+|\(\w+\) \w+|(?<=Status: )\w+", result.out) == [
        *("launched train", "(worker1) one", "(head) last", "launched evaluate", "(head) two", "SUCCEEDED", "FAILED")
    ]
    assert "Traceback" not in result.out + result.err
    cluster.delete()
    assert nemo_k8s("logs", "exp", "--task", "train").out == "(head) last\n(worker1) one\n"


def test_the_rules_agree_with_skypilots_own(nemo_run, monkeypatch):
    from sky.jobs.state import ManagedJobStatus
    from sky.skylet.job_lib import JobStatus
    from sky.utils import common_utils

    from nemo_run_k8s_tracking.sources.managed import server as managed
    from nemo_run_k8s_tracking.sources.skypilot import cluster, rows

    ours = {each: rows.status_of(rows.Row(1, each.value), []) for each in JobStatus}
    ours |= {each: managed.status_of([{"job_id": 1, "status": each.value}]) for each in ManagedJobStatus}
    assert {each: (status.confirmed, status.finished) for each, status in ours.items()} == {
        each: (True, each.is_terminal()) for each in ours
    }
    monkeypatch.setattr(common_utils, "get_user_hash", lambda: "sa-ci-1")
    for name in ("My_Two.Node", "x" * 34, "x" * 35, "a_long_experiment_title_of_it__1798188391601110076"):
        assert cluster.label_for(name, "sa-ci-1") == common_utils.make_cluster_name_on_cloud(name, 42)
