"""Runs one job's setup, then its script, on every node; keeps its row and the combined log."""

import json
import queue
import socket
import sys
import threading
import time
from pathlib import Path

import job_lib

JOB_ID, NODES = map(int, sys.argv[1:])
JOB = json.loads((Path(__file__).parent / "jobs.json").read_text())[JOB_ID - 1]
FOLDER = f"~/sky_logs/{JOB_ID}-{JOB['name']}"
Path(FOLDER).expanduser().mkdir(parents=True, exist_ok=True)
COMBINED = Path(FOLDER, "run.log").expanduser().open("ab", buffering=0)


def serve_node(connection: socket.socket, step: str, codes: queue.SimpleQueue) -> None:
    stream = connection.makefile("rb")
    rank = int(stream.readline())
    node = f"worker{rank}" if rank else "head"
    if step == "setup":
        file = "setup"
        label = "setup"
    elif NODES > 1:
        file = f"{rank}-{node}"
        label = f"{node}, rank={rank},"
    else:
        file = "run"
        label = f"{JOB['name']},"
    environment = {"SKYPILOT_NODE_RANK": str(rank), "SKYPILOT_INTERNAL_JOB_ID": str(JOB_ID)}
    order = {"script": JOB[step], "log": f"{FOLDER}/tasks/{file}.log", "environment": environment}
    connection.sendall(json.dumps(order).encode() + b"\n")
    address = f", ip={connection.getpeername()[0]}" if rank else ""
    prefix = f"\x1b[36m({label} pid=1{address})\x1b[0m ".encode()
    for line in stream:
        if line.startswith(b"\0"):
            codes.put(int(line[1:]))
        elif line != b"\n":
            COMBINED.write(prefix + line)


def run_step(step: str, failure: str) -> None:
    codes: queue.SimpleQueue[int] = queue.SimpleQueue()
    with socket.create_server(("", 6380)) as server:
        connections = [server.accept()[0] for _ in range(NODES)]
    for connection in connections:
        threading.Thread(target=serve_node, args=(connection, step, codes), daemon=True).start()
    for succeeded in range(NODES):
        if code := codes.get():
            all_codes = [137] * (NODES - succeeded - 1) + [code] + [0] * succeeded
            exit_codes = ",".join(map(str, all_codes))
            job_lib.update(JOB_ID, status=failure, end_at=time.time(), exit_codes=exit_codes)
            verdict = f"\x1b[31mJob {JOB_ID} failed with return code list:\x1b[0m {all_codes}"
            COMBINED.write(f"ERROR: {verdict}\n".encode())
            sys.exit(1)


if JOB.get("setup"):
    job_lib.update(JOB_ID, status="SETTING_UP")
    run_step("setup", "FAILED_SETUP")
job_lib.update(JOB_ID, status="RUNNING", start_at=time.time())
run_step("run", "FAILED")
job_lib.update(JOB_ID, status="SUCCEEDED", end_at=time.time())
