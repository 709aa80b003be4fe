"""A recorder beside the fake API server, where the chart would put it."""

from __future__ import annotations

import contextlib
import itertools

import pytest

from .fake_api import FakeApi
from .fake_objects import PlainPod, SkyCluster, metadata
from .recorder import RecorderProcess, Webhook

POD = "nemo-k8s-recorder-0"


@pytest.fixture
def start_recorder(api, tmp_path):
    """Each start is on the same folder. It keeps the rights that `api.may` takes away."""
    api.accepts = lambda token: token in ("secret-token", api.PRIVILEGED_TOKEN)
    kubeconfig = api.write_kubeconfig("in-cluster", {"token": api.PRIVILEGED_TOKEN})
    api.add("statefulsets", {"metadata": metadata("nemo-k8s-recorder")})
    PlainPod(api, POD)
    with contextlib.ExitStack() as running:

        def start(*arguments: object, **env: object) -> RecorderProcess:
            folder = tmp_path / "recorder"
            recorder = RecorderProcess(folder, *arguments, KUBECONFIG=kubeconfig, **env)
            api.ports[POD, 8080] = recorder.port
            return running.enter_context(recorder)

        yield start


@pytest.fixture
def colleague(api, tmp_path, monkeypatch):
    """Become someone who may only reach the recorder. Each call gives a new laptop."""
    api.may = lambda request: "nemo-k8s-recorder" in request.path
    laptops = itertools.count()

    def new_laptop() -> None:
        laptop = tmp_path / f"laptop-{next(laptops)}"
        monkeypatch.setenv("NEMO_K8S_HOME", str(laptop / "record"))
        monkeypatch.setenv("NEMORUN_HOME", str(laptop / "nemo_run"))

    new_laptop()
    return new_laptop


@pytest.fixture
def webhook():
    with Webhook() as server:
        yield server


def mount_task(api: FakeApi, cluster: SkyCluster, title: str, id: str, task: str = "train") -> None:
    """Leave in the head what a launch through NeMo Run does, before its job is submitted."""
    file = api.home_of(cluster.head) / f".sky/file_mounts/nemo_run/configs/{task}_executor.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(
        "_target_: nemo_run.core.execution.skypilot.SkypilotExecutor\n"
        "env_vars:\n  HF_TOKEN: hf_never_stored\n"
        f"experiment_id: {id}\n"
        f"job_dir: /home/some\n  one/.nemo_run/experiments/{title}/{id}/{task}\n"
        "launcher: null\n"
    )
