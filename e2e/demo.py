"""`make demo`: NeMo Run without this package and with it, on a stand-in training job."""

from __future__ import annotations

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.support import experiment
from tests.support.fake_api import FakeApi
from tests.support.fake_objects import SkyCluster
from tests.support.processes import BIN, ROOT, environment_with, isolated_environment, run

from .cluster import Namespace

CLUSTER = "llama-pretrain"
STEPS = 12
Start = Callable[[], object]  # lets the training begin
TRAINING = f"""
echo "rank $SKYPILOT_NODE_RANK ready"
while [ ! -e /tmp/go ]; do sleep 0.2; done
for step in $(seq {STEPS}); do \
echo "step $step/{STEPS}  loss $((9000 / (step + 2)))e-3"; sleep 1; done
"""


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


@contextlib.contextmanager
def on_kind(home: Path) -> Iterator[tuple[Path, Start]]:
    with Namespace(home) as namespace:
        head = namespace.stand_in(TRAINING, name=CLUSTER, nodes=2)
        pods = head, head.replace("-head", "-worker1")
        yield namespace.kubeconfig, lambda: [namespace.shell(pod, "touch /tmp/go") for pod in pods]


@contextlib.contextmanager
def on_fake_api(home: Path) -> Iterator[tuple[Path, Start]]:
    with FakeApi(home / "api") as api:
        cluster = SkyCluster(api, CLUSTER, nodes=2)
        cluster.submit()

        def train() -> None:
            for step in range(1, STEPS + 1):
                line = f"step {step}/{STEPS}  loss {9000 // (step + 2)}e-3\n"
                for node in (0, 1):
                    cluster.write(line.encode(), node)
                time.sleep(1)
            cluster.set("SUCCEEDED", end_at=time.time())

        yield api.write_kubeconfig(), train


def show(real: bool) -> None:
    where = "a throwaway kind cluster" if real else "a FAKE API server, not a real cluster"
    with (
        tempfile.TemporaryDirectory() as folder,
        (on_kind if real else on_fake_api)(Path(folder)) as (kubeconfig, train),
    ):
        changes = isolated_environment(Path(folder)) | {
            "KUBECONFIG": str(kubeconfig),
            "COLUMNS": None,
        }

        def command(line: str, **variables: str) -> None:
            print("$", *(f"{key}={value}" for key, value in variables.items()), line, flush=True)
            program, *arguments = line.split()
            subprocess.run(
                [BIN / program, *arguments], env=environment_with(changes | variables), check=True
            )

        say(
            f"A two-node stand-in for a SkyPilot job is up, on {where}. "
            "Making NeMo Run's experiment for it."
        )
        launched = run(
            "python",
            experiment.__file__,
            "demo",
            CLUSTER,
            "train",
            env=changes | {"NEMO_K8S_TRACKING": "0"},
        )
        assert launched.code == 0, launched.err
        say("Without this package")
        command("nemo experiment status demo", NEMO_K8S_TRACKING="0")
        say("With it")
        command("nemo experiment status demo")
        say("Its log, live")
        training = threading.Timer(6, train)  # about when NeMo Run has finished importing
        training.start()
        command("nemo experiment logs demo")
        training.join()
        say("The pods still run, and the job has ended")
        command("nemo-k8s status demo")
        say(f"That was {where}. Cleaning up.")


def main() -> None:
    if len(sys.argv) > 1:  # called back from `with-cluster`
        Path(sys.argv[1]).touch()
        show(real=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        cluster_started = Path(folder, "started")
        done = subprocess.run(
            [ROOT / "e2e/with-cluster", sys.executable, "-m", "e2e.demo", cluster_started]
        )
        if cluster_started.exists():
            sys.exit(done.returncode)
    say("No real cluster could start here, for the reason above.")
    show(real=False)


if __name__ == "__main__":
    main()
