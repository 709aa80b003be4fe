"""Cause failures under real torchrun, and keep each node's output in `logs/`.

    python -m tests.failures.plant VENV_WITH_TORCH [CASE...]

With no CASE, it plants those that have no logs yet.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from .cases import CASES, LOGS, Case

SCRIPT = Path(__file__).with_name("train.py")
LONGEST_SECONDS = 120
# Once a node has failed, a scheduler stops the others.
GRACE_SECONDS = 25


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def start(venv: Path, case: Case, node: int, port: int, folder: Path) -> subprocess.Popen:
    command = [
        venv / "bin/torchrun",
        f"--nnodes={case.nodes}",
        f"--nproc-per-node={case.per_node}",
        f"--node-rank={node}",
        f"--rdzv-endpoint=127.0.0.1:{port}",
        "--local-addr=127.0.0.1",
        *case.flags.split(),
        SCRIPT.name,
        *case.arguments.split(),
    ]
    environment = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "TMPDIR": str(folder)}
    with (folder / f"node{node}.log").open("wb") as log:
        return subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=log, stderr=log
        )


def supervise(launchers: list[subprocess.Popen]) -> None:
    deadline = time.monotonic() + LONGEST_SECONDS
    started = set()
    while time.monotonic() < deadline and None in [each.poll() for each in launchers]:
        for launcher in launchers:
            if launcher.returncode:
                deadline = min(deadline, time.monotonic() + GRACE_SECONDS)
            with contextlib.suppress(psutil.NoSuchProcess):
                if launcher.returncode is None:
                    started.update(psutil.Process(launcher.pid).children(recursive=True))
        time.sleep(0.2)
    for process in [*launchers, *started]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def plant(venv: Path, name: str) -> None:
    case = CASES[name]
    port = free_port()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        shutil.copy(SCRIPT, folder)
        nodes = range(case.nodes - case.absent_nodes)
        supervise([start(venv, case, node, port, folder) for node in nodes])
        neutral = {folder: "/workspace", venv: "/opt/venv", sys.base_prefix: "/usr"}
        (LOGS / name).mkdir(parents=True, exist_ok=True)
        for log in folder.glob("node*.log"):
            data = log.read_bytes()
            for path, replacement in neutral.items():
                data = data.replace(os.fsencode(path), replacement.encode())
            (LOGS / name / log.name).write_bytes(data)


if __name__ == "__main__":
    for name in sys.argv[2:] or [each for each in CASES if not (LOGS / each).exists()]:
        print(name, flush=True)
        plant(Path(sys.argv[1]).absolute(), name)
