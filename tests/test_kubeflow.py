import time

import pytest

from nemo_run_k8s_tracking import NotFoundError, State, UsageError, WaitTimeoutError, find_job, list_jobs

from .support.fake_api import Refusal
from .support.fake_objects import PlainPod, metadata
from .support.processes import nemo_k8s, numbered, raw

API_VERSIONS = {"pytorchjob": "kubeflow.org/v1", "trainjob": "trainer.kubeflow.org/v1alpha1"}
POD_LABELS = {
    "pytorchjob": {
        "training.kubeflow.org/job-name": "t",
        "training.kubeflow.org/operator-name": "pytorchjob-controller",
    },
    "trainjob": {"jobset.sigs.k8s.io/jobset-name": "t", "jobset.sigs.k8s.io/replicatedjob-name": "node"},
}
CONTAINERS = {"pytorchjob": "pytorch", "trainjob": "node"}


def resource(api, kind, *conditions, created=None):
    status = {"conditions": [{"type": each.lstrip("!"), "status": str(each[0] != "!")} for each in conditions]}
    return api.add(
        f"{kind}s",
        {"apiVersion": API_VERSIONS[kind], "metadata": metadata("t", created=created), "spec": {}, "status": status},
    )


def member(api, kind, name="t-node-0-0", **details):
    return PlainPod(api, name, CONTAINERS[kind], labels=POD_LABELS[kind], **details)


@pytest.mark.parametrize(
    ("kind", "conditions", "has_pod", "expected"),
    [
        ("trainjob", [], False, (State.PENDING, "Created")),
        ("trainjob", ["Suspended"], False, (State.PENDING, "Suspended")),
        ("trainjob", ["!Suspended"], True, (State.RUNNING, None)),
        ("trainjob", ["!Suspended", "Complete"], False, (State.SUCCEEDED, None)),
        ("pytorchjob", ["Created", "Running"], True, (State.RUNNING, None)),
        ("pytorchjob", ["Created", "Restarting"], True, (State.STARTING, "Restarting")),
        ("pytorchjob", ["Created", "!Running", "Succeeded"], True, (State.SUCCEEDED, None)),
        ("pytorchjob", ["Created", "!Running", "Failed"], False, (State.FAILED, "Failed")),
    ],
)
def test_states(api, kind, conditions, has_pod, expected):
    resource(api, kind, *conditions)
    if has_pod:
        member(api, kind)
    status = find_job(f"{kind}/t").status()
    assert (status.state, status.reason) == expected
    assert status.app_state == ("RUNNING" if "Restarting" in conditions else expected[0].value)
    assert [(job.kind, job.state) for job in list_jobs()] == [(kind, expected[0])]


def test_a_failed_pod_is_not_the_end_until_the_operator_says_so(api):
    job = resource(api, "trainjob")
    member(api, "trainjob").exit(3)
    assert not find_job("trainjob/t").status().finished
    job["status"]["conditions"] = [{"type": "Failed", "status": "True"}]
    assert find_job("trainjob/t").status().exit_code == 3


def test_the_pods_of_an_earlier_job_of_that_name_are_not_its_own(api):
    resource(api, "trainjob", created=time.time())
    member(api, "trainjob")
    assert find_job("trainjob/t").status().pods == ()


def test_a_cluster_without_the_crds_or_an_account_without_access(api, capsys):
    assert list_jobs() == []
    with pytest.raises(NotFoundError, match="no trainjob 't' in namespace 'ml'"):
        find_job("trainjob/t")
    resource(api, "trainjob")
    api.refusals.append(Refusal(403, "/trainjobs"))
    assert list_jobs() == []
    assert "ask for list on trainjobs.trainer.kubeflow.org" in capsys.readouterr().err


def test_a_rank_is_never_guessed_from_an_index(api):
    resource(api, "trainjob")
    with pytest.raises(UsageError, match="settled at run time"):
        list(find_job("trainjob/t").logs(node=0))
    resource(api, "pytorchjob")
    for index, rank in enumerate("10"):
        pod = member(api, "pytorchjob", f"t-worker-{index}")
        pod.json["spec"]["containers"][0]["env"] = [{"name": "RANK", "value": rank}]
        pod.log.write(f"index {index}\n".encode())
    assert [line.text for line in find_job("pytorchjob/t").logs(node=0)] == ["index 1"]


def test_cancel_names_what_is_left_and_the_record_keeps_the_outcome(api):
    created = resource(api, "trainjob")
    pod = member(api, "trainjob")
    pod.log.write(b"sentinel\n")
    job = find_job("trainjob/t")
    with pytest.raises(WaitTimeoutError, match="remains: pod/t-node-0-0"):
        job.cancel(wait=True, timeout=0)
    (deletion,) = [request.body for request in api.requests if request.method == "DELETE"]
    assert deletion == {"propagationPolicy": "Foreground", "preconditions": {"uid": created["metadata"]["uid"]}}
    api.remove("pods", pod.json)
    assert job.cancel(wait=True).state is State.CANCELLED
    assert [line.text for line in find_job("trainjob/t").logs()] == ["sentinel"]


def test_what_was_saved_outlives_a_cleaned_up_pod_and_a_cancel(api):
    resource(api, "pytorchjob")
    master, worker = (member(api, "pytorchjob", f"t-{role}-0") for role in ("master", "worker"))
    master.log.write(numbered(2000, "x" * 1000))
    worker.log.write(b"only the worker knew\n")
    nemo_k8s("save", "pytorchjob/t")
    api.remove("pods", worker.json)
    find_job("pytorchjob/t").cancel()
    assert raw(find_job("pytorchjob/t").logs()) == numbered(2000, "x" * 1000) + b"only the worker knew\n"


def test_a_replica_whose_log_is_lost_is_a_gap_and_the_others_are_read_and_kept(api):
    resource(api, "trainjob")
    evicted, alive = member(api, "trainjob", "t-node-0-0-aaa"), member(api, "trainjob", "t-node-0-0-bbb")
    evicted.exit(137)
    api.refusals.append(Refusal(400, "aaa/log", message='container "node" in pod "t-node-0-0-aaa" is terminated'))
    alive.log.write(b"training\n")
    stream = find_job("trainjob/t").logs()
    assert (raw(stream), [gap.pod for gap in stream.gaps]) == (b"training\n", ["t-node-0-0-aaa"])
    find_job("trainjob/t").cancel()
    for pod in (evicted, alive):
        api.remove("pods", pod.json)
    assert raw(find_job("trainjob/t").logs()) == b"training\n"


def test_a_cancel_that_cannot_keep_the_log_says_so(api, said):
    resource(api, "trainjob")
    member(api, "trainjob")
    api.refusals.append(Refusal(403, "/log"))
    assert find_job("trainjob/t").cancel().state is State.CANCELLED
    assert said.count("without a copy of the log") == 1


def test_a_replica_that_outlives_the_job_has_the_last_word(api):
    resource(api, "pytorchjob", "Failed")
    master = member(api, "pytorchjob", "t-master-0")
    master.log.write(b"step 1\n")
    member(api, "pytorchjob", "t-worker-0").exit(1)
    find_job("pytorchjob/t").status()
    master.log.write(b"Traceback\n")
    master.exit(1)
    assert raw(find_job("pytorchjob/t").logs()) == b"step 1\nTraceback\n"
