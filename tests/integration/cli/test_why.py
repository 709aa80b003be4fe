"""`why`, and the cause, the progress and the stalls of jobs on the fake API server."""

import gzip
import os
import threading
import time

import pytest

from nemo_run_k8s_tracking import HealthFinding, find_job, list_jobs
from tests.failures.answers import files_of
from tests.support.diagnosing import prefixed, traceback_of
from tests.support.fake_api import Refusal
from tests.support.fake_objects import SkyCluster
from tests.support.in_process import nemo_k8s
from tests.support.kubeflow_objects import FAILED, RUNNING, pytorch_job, pytorch_pod

KEY_ERROR = "Rank 3 on worker1 failed: KeyError: 'labels'."
STEPS = b"2025-03-01 10:00:00 step 1/100 loss 2.5\n2025-03-01 10:00:02 step 2/100 loss 2.25\n"


@pytest.fixture
def two_nodes(api):
    cluster = SkyCluster(api, nodes=2)
    cluster.submit(start_at=time.time() - 30)
    return cluster


@pytest.fixture
def failed(two_nodes):
    for node, file in enumerate(files_of("key")):
        two_nodes.write(
            traceback_of("OSError: [Errno 28] No space").encode(), node, name="tasks/setup.log"
        )
        two_nodes.print(file.read_bytes(), node)
    two_nodes.set("FAILED", exit_codes="1,1")
    return two_nodes


def why(*arguments):
    result = nemo_k8s("why", *arguments, "-o", "json")
    assert result.code == 0, result.err
    return result.json()


def fall_silent(cluster, seconds, *nodes):
    then = time.time() - seconds
    cluster.set("RUNNING", start_at=then - 1)
    for file in (cluster.file(name="run.log"), *map(cluster.file, nodes)):
        os.utime(file, (then, then))
    for pod in cluster.pods:
        pod["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"


def test_files_are_diagnosed_with_no_cluster():
    cause = why("--logs", *files_of("key"))
    assert cause.keys() == {
        "category",
        "summary",
        "advice",
        "node",
        "machine",
        "rank",
        "error",
        "evidence",
        "retry",
        "checkpoint",
        "steps_since_checkpoint",
        "task",
    }
    assert cause["retry"] is False
    assert {"node": "node1", "line": 8, "text": "KeyError: 'labels'"} in cause["evidence"]
    assert "node1:8   KeyError: 'labels'" in nemo_k8s("why", "--logs", *files_of("key")).out


def test_files_of_one_name_are_told_apart_by_their_paths():
    culprit = files_of("key")[1]
    assert why("--logs", files_of("fine")[1], culprit)["node"] == str(culprit)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--logs nope.log", "cannot read nope.log: No such file"),
        ("--logs .", "Is a directory"),
        ("--logs a.gz", "a.gz is compressed"),
        ("--logs a.gz -n ml", "leave out the flags"),
        ("a.log b.log", "add --logs"),
    ],
)
def test_wrong_usage(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"text"))
    result = nemo_k8s("why", *arguments.split())
    assert result.code == 2
    assert complaint in result.err


def test_every_front_end_carries_the_summary(failed):
    assert KEY_ERROR in nemo_k8s("status", "train").out
    assert KEY_ERROR in nemo_k8s("wait", "train").err
    assert find_job("train").status().cause.summary == KEY_ERROR
    assert find_job("train").diagnose().summary == KEY_ERROR


def test_a_line_number_is_that_of_the_nodes_log(failed):
    evidence = why("train")["evidence"][1]
    log = nemo_k8s("logs", "train", "--node", "1").out.split("\n")
    assert log[evidence["line"] - 1] == f"[rank3]: {evidence['text']}"


@pytest.mark.parametrize("flags", [[], ["--timestamps"]])
def test_what_logs_printed_gives_the_same_answer(failed, tmp_path, flags):
    file = tmp_path / "all.log"
    file.write_text(nemo_k8s("logs", "train", *flags).out)
    assert why("--logs", file)["summary"] == KEY_ERROR


def test_a_fault_of_a_gpu_names_the_machine_with_no_launcher_and_no_top_frame(two_nodes):
    ecc = traceback_of("RuntimeError: CUDA error: uncorrectable ECC error encountered", 11)
    two_nodes.pods[1]["spec"]["nodeName"] = "gpu-17"
    two_nodes.print(STEPS, 0)
    two_nodes.print(ecc.replace("<module>", "main").encode(), 1)
    two_nodes.set("FAILED", exit_codes="1,1")
    cause = why("train")
    assert (cause["category"], cause["rank"], cause["machine"]) == ("gpu_hardware", 11, "gpu-17")
    assert cause["retry"] is True


def test_the_culprit_is_found_among_1024_nodes_in_one_file(tmp_path):
    victim, culprit = (file.read_text() for file in files_of("key"))
    victims = (prefixed(victim, f"(worker{number}) ") for number in range(2, 1025))
    file = tmp_path / "all.log"
    file.write_text(prefixed(culprit, "(worker1) ") + "".join(victims))
    assert why("--logs", file)["summary"] == KEY_ERROR


def test_the_stored_cause_is_used_and_outlives_the_pods(failed, home):
    cause = nemo_k8s("status", "train", "-o", "json").json()["cause"]
    for file in (*home.rglob("*.log"), failed.file(0), failed.file(1)):
        file.write_bytes(b"")
    assert nemo_k8s("status", "train", "-o", "json").json()["cause"] == cause
    failed.delete()
    assert why("train") == cause


def test_status_reads_a_tail_and_why_reads_on(failed):
    failed.write(b"syncing\n" * 200_000, node=1)
    assert find_job("train").status().cause.category == "unknown"
    assert why("train")["summary"] == KEY_ERROR
    assert find_job("train").status().cause.summary == KEY_ERROR


@pytest.mark.parametrize(
    ("death", "category", "retry"),
    [("OOMKilled", "host_out_of_memory", False), ("Evicted", "infrastructure", True)],
)
@pytest.mark.parametrize("row", ["RUNNING", "FAILED"])
def test_kubernetes_evidence_comes_first(failed, row, death, category, retry):
    failed.set(row)
    failed.kill(1, death)
    cause = why("train")
    assert cause["category"] == category
    assert cause["node"] == "worker1"
    assert cause["retry"] is retry


def test_a_kubeflow_pod_that_ran_out_of_memory_is_the_cause(api):
    job = pytorch_job(api, FAILED)
    master = pytorch_pod(api, job)
    master.log.write(traceback_of("RuntimeError: step failed", 0).encode())
    master.exit(1)
    worker = pytorch_pod(api, job, "worker", rank=1)
    worker.exit(137)
    worker.status["state"]["terminated"]["reason"] = "OOMKilled"
    cause = why("pytorchjob/t")
    assert cause["category"] == "host_out_of_memory"
    assert cause["node"] == "worker-0"


@pytest.mark.parametrize(("killed", "node"), [([1], "worker-0"), ([0, 1], None)])
def test_a_signal_that_no_log_shows_is_placed_if_one_pod_alone_died(api, killed, node):
    job = pytorch_job(api, FAILED)
    pods = [pytorch_pod(api, job), pytorch_pod(api, job, "worker", rank=1)]
    for pod in pods:
        pod.log.write(b"loading\n")
    for rank in killed:
        pods[rank].exit(137)
    cause = why("pytorchjob/t")
    assert (cause["category"], cause["node"]) == ("killed", node)
    assert bool(cause["machine"]) == bool(node)


def test_a_failed_setup_is_setup(two_nodes):
    two_nodes.write(b"Collecting torch\n", 0, name="tasks/setup.log")
    two_nodes.write(
        b"ERROR: No matching distribution found for tourch\n", 1, name="tasks/setup.log"
    )
    two_nodes.set("FAILED_SETUP", exit_codes="1")
    cause = why("train")
    assert cause["category"] == "setup"
    assert cause["node"] == "worker1"
    assert "tourch" in cause["summary"]


@pytest.mark.parametrize("end", ["SUCCEEDED", "CANCELLED"])
def test_a_job_that_did_not_fail_has_no_cause_whatever_its_log_says(failed, end):
    failed.set(end)
    assert why("train")["category"] is None
    assert find_job("train").status().cause is None


@pytest.mark.parametrize(
    ("code", "category"), [("1", "script_error"), ("137", "killed"), ("139", "crashed")]
)
def test_the_exit_code_says_whether_a_traceback_ended_a_plain_script(sky, code, category):
    sky.print(traceback_of("ValueError: x").encode())
    sky.set("FAILED", exit_codes=code)
    assert why("train")["category"] == category


@pytest.mark.parametrize(("code", "category"), [("3", "unknown"), ("127", "missing_file")])
def test_a_command_that_the_script_did_without_is_not_the_cause(sky, code, category):
    sky.print(
        b"run.sh: line 1: nvtop: command not found\n1\n2\n3\nbash: conda: command not found\n"
    )
    sky.set("FAILED", exit_codes=code)
    assert why("train")["category"] == category


def test_a_traceback_in_a_running_job_is_no_failure(sky):
    sky.print(traceback_of("ValueError: x").encode())
    assert why("train")["category"] is None


def test_a_skypilot_pods_container_log_is_not_taken_for_the_jobs(api, sky):
    api.logs["train-1a2b3c4d-head", "ray-node"].write(files_of("key")[1].read_bytes())
    api.refusals.append(Refusal(403, "/exec"))
    result = nemo_k8s("why", "train")
    assert result.code == 1
    assert "exec is forbidden" in result.err


def wide_row():
    heading, row = nemo_k8s("ls", "-o", "wide").out.splitlines()
    headings = heading.split()
    return dict(zip(headings, row.split(maxsplit=len(headings) - 1), strict=True))


def test_progress_comes_from_the_last_node_too(two_nodes):
    two_nodes.print(STEPS, node=1)
    (listed,) = list_jobs()
    assert listed.progress.eta_seconds == 196
    assert listed.last_output_at == pytest.approx(time.time(), abs=30)
    cells = wide_row()
    shown = {"STEP": "2/100", "LOSS": "2.25", "STEP-TIME": "2s", "TIME-LEFT": "3m16s"}
    assert cells.items() >= shown.items()
    assert nemo_k8s("ls").out.split()[-1] == "2/100"
    assert "Time left:    3m16s" in nemo_k8s("status", "train").out


def test_with_no_known_format_only_the_last_output_is_shown(sky):
    sky.print(b"hello\n")
    cells = wide_row()
    assert cells["STEP"] == "-"
    assert cells["LAST-OUTPUT"].endswith("s")


def test_a_kubeflow_jobs_progress_comes_from_its_containers(api):
    pytorch_pod(api, pytorch_job(api, RUNNING)).log.write(STEPS, at=time.time() - 400)
    (listed,) = list_jobs()
    assert listed.progress.step == 2
    assert listed.last_output_at == pytest.approx(time.time() - 400, abs=30)
    assert [each.kind for each in find_job("pytorchjob/t").status().health] == ["silent"]


def test_a_stall_is_a_finding_and_no_end(two_nodes):
    two_nodes.print(STEPS, 0)
    two_nodes.print(b"ready\n", 1)
    fall_silent(two_nodes, 310, 0, 1)
    status = find_job("train").status()
    assert status.state == "RUNNING"
    assert status.health == (HealthFinding("silent", "no output for 5m", 2),)
    assert why("train")["category"] == "hang"
    assert nemo_k8s("wait", "train", "--stalled", "4m").code == 104
    assert nemo_k8s("wait", "train", "--stalled", "6m", "--timeout", "0.5s").code == 101
    assert two_nodes.states() == ["RUNNING"]


def test_one_node_that_still_writes_is_no_silence(two_nodes):
    two_nodes.print(STEPS, 0)
    two_nodes.write(b"\rsaving", 1)
    fall_silent(two_nodes, 310, 0)
    assert [each.kind for each in find_job("train").status().health] == ["no_step"]
    assert nemo_k8s("wait", "train", "--stalled", "4m", "--timeout", "1s").code == 101


def test_a_wait_for_a_stall_ends_with_the_job(sky):
    threading.Timer(0.5, sky.set, ["SUCCEEDED"]).start()
    assert nemo_k8s("wait", "train", "--stalled", "1h").code == 0


def test_a_log_that_cannot_be_read_is_no_stall(api):
    pytorch_pod(api, pytorch_job(api, RUNNING)).log.write(STEPS, at=time.time() - 100)
    api.refusals.append(Refusal(403, "/log"))
    result = nemo_k8s("wait", "pytorchjob/t", "--stalled", "0.1s", "--timeout", "1.5s")
    assert result.code == 101
    assert "a stall cannot be seen" in result.err


def test_an_ended_job_has_no_stacks(failed):
    result = nemo_k8s("stacks", "train")
    assert result.code == 102
    assert "since it is FAILED" in result.err
