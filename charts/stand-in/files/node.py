"""A pod's main process: it runs what the driver sends.

On the head it also starts one driver after another.
"""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import job_lib

HERE = Path(__file__).parent
PORT = 6380


def submit_jobs(nodes: int, user_hash: str) -> int:
    job_lib.query("PRAGMA journal_mode=WAL")
    job_lib.query(f"CREATE TABLE jobs ({job_lib.COLUMNS})")
    jobs = json.loads((HERE / "jobs.json").read_text())
    for job_id, job in enumerate(jobs, 1):
        job_lib.query(
            "INSERT INTO jobs (job_name, username, submitted_at, status, run_timestamp, "
            "resources, pid, log_dir) "
            "VALUES (?, ?, ?, 'PENDING', ?, ?, 0, ?)",
            job["name"],
            user_hash,
            time.time(),
            time.strftime("sky-%Y-%m-%d-%H-%M-%S-") + f"{job_id:06}",
            f"{nodes}x[CPU:0.5]",
            f"~/sky_logs/{job_id}-{job['name']}",
        )
    return len(jobs)


def run_drivers(nodes: int, user_hash: str) -> None:
    for job_id in range(1, submit_jobs(nodes, user_hash) + 1):
        if job_lib.query("SELECT 1 FROM jobs WHERE job_id = ? AND end_at IS NULL", job_id):
            command = (
                f'echo "SKYPILOT_JOB_ID <{job_id}>" >/dev/null && '
                f"python3 {HERE}/driver.py {job_id} {nodes}; :"
            )
            driver = subprocess.Popen(["bash", "-c", command], start_new_session=True)
            job_lib.update(job_id, pid=driver.pid)
            driver.wait()


def run_step(driver: socket.socket, step: dict) -> None:
    """Write the script's output to this node's file and to the driver.

    If the driver goes, so does the script.
    """
    log = Path(step["log"]).expanduser()
    log.parent.mkdir(parents=True, exist_ok=True)
    script = subprocess.Popen(
        ["bash", "-c", step["script"]],
        env={**os.environ, **step["environment"]},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )

    def kill_with_driver() -> None:
        with contextlib.suppress(OSError):
            driver.recv(1)
        with contextlib.suppress(OSError):
            os.killpg(script.pid, signal.SIGKILL)

    threading.Thread(target=kill_with_driver, daemon=True).start()
    with log.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while data := script.stdout.read1():
            file.write(data)
            driver.sendall(data)
    code = script.wait()
    driver.sendall(b"\n\0%d\n" % (code if code >= 0 else 128 - code))


def main(rank: int, nodes: int, head: str, user_hash: str) -> None:
    home = Path.home()
    (home / "sky/skylet").mkdir(parents=True)
    shutil.copy(HERE / "job_lib.py", home / "sky/skylet")
    (home / ".sky").mkdir()
    (home / ".sky/python_path").write_text(sys.executable + "\n")
    if rank == 0:
        threading.Thread(target=run_drivers, args=(nodes, user_hash), daemon=True).start()
    address = (head if rank else "127.0.0.1", PORT)
    while True:
        with (
            contextlib.suppress(OSError, ValueError),
            socket.create_connection(address, timeout=1) as driver,
        ):
            driver.settimeout(None)
            driver.sendall(b"%d\n" % rank)
            run_step(driver, json.loads(driver.makefile().readline()))
        time.sleep(0.25)


main(int(sys.argv[1]), int(sys.argv[2]), *sys.argv[3:])
