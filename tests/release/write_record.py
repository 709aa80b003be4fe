"""Writes a record with every kind of job, and notes what this checkout reads from it.

Run it on a release that changes the format: `RECORD_FIXTURE=FOLDER pytest tests/release/write_record.py`.
"""

import json
import os
import shutil
import time
from pathlib import Path

import pytest

from nemo_run_k8s_tracking import find_job

from ..support.fake_objects import PlainPod, SkyCluster, captured, metadata
from ..support.processes import nemo_k8s, numbered

TARGETS = {
    "a whole log": "whole",
    "a log with a gap": "widow",
    "a save that stopped early": "begun",
    "a pin and no log": "train",
    "a managed job": "jobs/managed_1-*/*",
    "a PyTorchJob": "pytorchjob/bert",
    "a cancelled TrainJob": "trainjob/llama",
}


def write_skypilot_jobs(api):
    whole = SkyCluster(api, "whole", nodes=2)
    whole.submit(status="FAILED", exit_codes="137,3")
    for node in (0, 1):
        whole.write(b"setup %d\n" % node, node, name="tasks/setup.log")
        whole.write(numbered(3, f"rank {node}") + b"\r50%\rcaf\xe9\n", node)
    widow = SkyCluster(api, "widow", nodes=2)
    widow.submit(status="FAILED", exit_codes="1,137")
    widow.write(b"peer lost\n")
    widow.write(b"\x1b[36m(worker1, rank=1, pid=1)\x1b[0m last words\n", name="run.log")
    api.remove("pods", widow.pods[1])
    begun = SkyCluster(api, "begun")
    begun.submit()
    begun.write(numbered(2))
    for target in ("whole", "widow", "begun"):
        assert nemo_k8s("save", target).code == 0


def write_managed_job(api, monkeypatch):
    attempt = SkyCluster(api, "train-1")
    attempt.head["metadata"]["annotations"] = captured("managed-head")["metadata"]["annotations"]
    attempt.submit(status="SUCCEEDED")
    attempt.write(b"managed\n")
    now = time.time()
    task = {"job_id": 1, "job_name": "train", "status": "SUCCEEDED", "submitted_at": now - 90, "end_at": now}
    monkeypatch.setattr("nemo_run_k8s_tracking.sources.server.client.Server.call", lambda *_, **__: [task])
    assert find_job("managed/1").wait().confirmed


def write_kubeflow_jobs(api):
    succeeded = {"conditions": [{"type": "Succeeded", "status": "True"}]}
    api.add("pytorchjobs", {"metadata": metadata("bert"), "spec": {}, "status": succeeded})
    for name in ("bert-master-0", "bert-worker-0"):
        pod = PlainPod(api, name, "pytorch", labels={"training.kubeflow.org/job-name": "bert"})
        pod.log.write(numbered(2, name))
        pod.exit()
    assert nemo_k8s("status", "pytorchjob/bert").code == 0
    api.add("trainjobs", {"metadata": metadata("llama"), "spec": {}, "status": {}})
    PlainPod(api, "llama-node-0-0", "node", labels={"jobset.sigs.k8s.io/jobset-name": "llama"}).log.write(b"step 1\n")
    assert nemo_k8s("cancel", "trainjob/llama").code == 0


def answers(record, pattern):
    target = next(record.glob(pattern), pattern)
    log = nemo_k8s("logs", target)
    return {
        "target": pattern,
        "status": nemo_k8s("status", target, "-o", "json").json(),
        "log": log.raw.decode("latin-1"),
        "gaps": log.err.count("gap: "),
    }


@pytest.mark.nemo
def test_write(api, sky, launch, home, monkeypatch):
    launch()
    write_skypilot_jobs(api)
    write_managed_job(api, monkeypatch)
    write_kubeflow_jobs(api)
    api.objects.clear()
    folder = Path(os.environ["RECORD_FIXTURE"])
    shutil.copytree(home / "record", folder / "record")
    expected = {case: answers(home / "record", target) for case, target in TARGETS.items()}
    (folder / "answers.json").write_text(json.dumps({"port": api.port, "jobs": expected}, indent=1) + "\n")
