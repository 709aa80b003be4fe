"""Reads SkyPilot's job table and log files. It writes nothing, and needs only the standard library.

Each message on stdout is a line of JSON, followed by as many raw bytes as its "size" says.
"""

from __future__ import annotations

import _thread
import glob
import json
import os
import select
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would add a tenth to the time that a status takes.
if TYPE_CHECKING:
    from typing import Any, BinaryIO

    Json = dict[str, Any]

PROC = "/proc"
OOM_COUNTERS = ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control")
ENDED = ("SUCCEEDED", "FAILED", "FAILED_SETUP", "FAILED_DRIVER", "CANCELLED")
BLOCK = 1 << 18
HEARTBEAT_SECONDS = 0.5
ABANDONED_SECONDS = 60
LONGEST_DRAIN_SECONDS = 5


def send(message: Json, payload: bytes = b"") -> None:
    sys.stdout.buffer.write(json.dumps(dict(message, size=len(payload))).encode() + b"\n" + payload)
    sys.stdout.buffer.flush()


def read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


class Client:
    """Exits when stdin closes or falls silent: a process started by exec gets no signal when its caller is gone."""

    def __init__(self) -> None:
        self.says_finish = False
        _thread.start_new_thread(self._listen, ())

    def _listen(self) -> None:
        while select.select([0], [], [], ABANDONED_SECONDS)[0]:
            data = os.read(0, 4096)
            if not data:
                break
            self.says_finish |= b"f" in data
        os._exit(75)


def read_rows(job_id: int | None, everything: bool) -> list[Json] | None:
    """Return the job asked for, the latest one and the unfinished ones; None if there is no table."""
    import sqlite3

    path = os.path.join(os.path.expanduser(os.environ.get("SKY_RUNTIME_DIR", "~")), ".sky", "jobs.db")
    if not os.path.exists(path):
        return None
    uri = "file:" + path.replace("%", "%25").replace("?", "%3f").replace("#", "%23") + "?mode=ro"
    database = sqlite3.connect(uri, uri=True, timeout=2)
    try:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'jobs'").fetchall():
            return None
        database.text_factory = lambda text: text.decode(errors="replace")
        cursor = database.execute(
            "SELECT * FROM jobs WHERE ? OR job_id IN (?, (SELECT MAX(job_id) FROM jobs))"
            " OR status NOT IN (?, ?, ?, ?, ?) ORDER BY job_id",
            (everything, job_id, *ENDED),
        )
        columns = [column[0] for column in cursor.description]
        return [{key: value for key, value in zip(columns, row) if key != "metadata"} for row in cursor]
    finally:
        database.close()


def is_driver(pid: object, job_id: int) -> bool:
    return f"SKYPILOT_JOB_ID <{job_id}>".encode() in read(f"{PROC}/{pid}/cmdline")


def oom_kills() -> int:
    lines = b"".join(map(read, OOM_COUNTERS)).splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(b"oom_kill "))


def snapshot(request: Json) -> Json:
    arguments = request.get("job_id"), request.get("everything", False)
    try:
        rows = read_rows(*arguments)
        started = [row for row in rows or [] if row["status"] not in ENDED and (row.get("pid") or 0) > 0]
        dead = [row["job_id"] for row in started if not is_driver(row["pid"], row["job_id"])]
        if dead:  # It may have ended well since the rows were read.
            rows = read_rows(*arguments)
    except Exception as error:
        return {"error": str(error)}
    return {"rows": rows, "dead_drivers": dead, "oom_kills": oom_kills()}


def table(request: Json) -> None:
    send(dict(snapshot(request), now=time.time()))


def watch(request: Json) -> None:
    Client()
    last, sent_at = None, 0.0
    while True:
        current = snapshot(request)
        if current != last or time.monotonic() - sent_at >= 1:
            send(dict(current, now=time.time()))
            last, sent_at = current, time.monotonic()
        time.sleep(0.25)


def log_folder(request: Json) -> str:
    if request.get("log_dir"):
        return str(os.path.expanduser(request["log_dir"]))
    # With no row to say where, the folder is the one named after the job's id.
    pattern = os.path.join(glob.escape(os.path.expanduser("~")), "sky_logs", f"{int(request['job_id'])}-*")
    return max(glob.glob(pattern), key=os.path.getmtime, default=pattern)


def log_files(request: Json) -> list[tuple[str, str]]:
    """Return the name and path of this node's files in the order written, or of the head's combined log."""
    folder = log_folder(request)
    if not request.get("combined"):
        folder = os.path.join(folder, "tasks")
    try:
        names = os.listdir(folder)
    except FileNotFoundError:
        return []
    own = [] if request.get("combined") else [name for name in names if name[0].isdigit() and name.endswith(".log")]
    wanted = ["run.log"] if request.get("combined") else ["setup.log", "run.log", *sorted(own)]
    return [(name, os.path.join(folder, name)) for name in wanted if name in names]


def files(request: Json) -> None:
    send({"files": [name for name, _ in log_files(request)]})


def start_of_last_lines(path: str, count: int) -> tuple[int, int]:
    """Return where the file's last `count` lines begin, and how many it is short of that."""
    with open(path, "rb") as file:
        size = file.seek(0, os.SEEK_END)
        if not count or not size:
            return size, count
        end = size - 1  # A final newline ends the last line, and does not begin another.
        while end > 0:
            start = max(0, end - BLOCK)
            file.seek(start)
            block = file.read(end - start)
            if block.count(b"\n") >= count:
                return start + len(block.rsplit(b"\n", count)[0]) + 1, 0
            count, end = count - block.count(b"\n"), start
        return 0, count - 1


def starting_offsets(request: Json) -> dict[str, int]:
    offsets, lines, room = {}, request.get("tail"), request.get("tail_bytes")
    for name, path in reversed(log_files(request)):
        offsets[name] = request.get("offsets", {}).get(name, 0)
        if lines is not None:
            offsets[name], lines = start_of_last_lines(path, lines)
        elif room is not None:
            size = os.path.getsize(path)
            offsets[name], room = max(0, size - room), max(0, room - size)
    return offsets


class Follower:
    """Keeps each file open, so that the end of one that is rotated away can still be read."""

    def __init__(self, request: Json) -> None:
        self.offsets = starting_offsets(request)
        self._request = request
        self._files: dict[str, BinaryIO] = {}

    def send_new_bytes(self) -> bool:
        sent = False
        for name, path in log_files(self._request):
            try:
                now = os.stat(path)
                if name in self._files and os.fstat(self._files[name].fileno()).st_ino != now.st_ino:
                    sent |= self._send_rest(name)
                    self._files.pop(name).close()
                    self._begin_again(name, lost=False)
                if name not in self._files:
                    self._open(name, path)
            except FileNotFoundError:
                continue
            if os.fstat(self._files[name].fileno()).st_size < self.offsets[name]:
                self._begin_again(name, lost=True)
            sent |= self._send_rest(name)
        return sent

    def _open(self, name: str, path: str) -> None:
        self._files[name] = open(path, "rb", buffering=0)  # noqa: SIM115
        self.offsets.setdefault(name, 0)
        inode = os.fstat(self._files[name].fileno()).st_ino
        if self._request.get("inodes", {}).pop(name, inode) != inode:
            self._begin_again(name, lost=True)
        send({"opened": name, "inode": inode})

    def _begin_again(self, name: str, lost: bool) -> None:
        self.offsets[name] = 0
        send({"replaced": name, "lost": lost})

    def _send_rest(self, name: str) -> bool:
        descriptor, start = self._files[name].fileno(), self.offsets[name]
        size = os.fstat(descriptor).st_size  # fixed first, or a busy file would never let the next one be read
        while self.offsets[name] < size:
            block = os.pread(descriptor, min(BLOCK, size - self.offsets[name]), self.offsets[name])
            if not block:
                break
            send({"file": name}, block)
            self.offsets[name] += len(block)
        return self.offsets[name] > start


def logs(request: Json) -> None:
    """Send the files from their offsets. Once told to finish, go on until they have been quiet for "settle" seconds."""
    client, follower = Client(), Follower(request)
    send({"offsets": dict(reversed(list(follower.offsets.items())))})
    sent_at = grown_at = time.monotonic()
    finishing_since = None
    while True:
        now = time.monotonic()
        if finishing_since is None and (client.says_finish or not request.get("follow")):
            finishing_since = grown_at = now
        settle = request.get("settle", 0)
        last_pass = finishing_since is not None and (
            now - grown_at >= settle or now - finishing_since > LONGEST_DRAIN_SECONDS
        )
        grew = follower.send_new_bytes()
        if last_pass:
            return
        if grew:
            grown_at = time.monotonic()
        if grew or now - sent_at >= HEARTBEAT_SECONDS:
            send({"caught_up": True})
            sent_at = now
        time.sleep(0.05)


def survivors(request: Json) -> None:
    """Name the job's processes. They inherit its environment, also those that have left its session."""
    job_id, found = request["job_id"], []
    task, setup = f"SKYPILOT_INTERNAL_JOB_ID={job_id}".encode(), f"_{job_id}".encode()
    for folder in glob.glob(f"{PROC}/[0-9]*"):
        pid, environment = os.path.basename(folder), read(f"{folder}/environ").split(b"\0")
        ours = any(
            each == task or (each.startswith(b"SKYPILOT_TASK_ID=") and each.endswith(setup)) for each in environment
        )
        if ours or is_driver(pid, job_id):
            # The name, not the command line, which may hold a secret.
            found.append(f"{read(f'{folder}/comm').decode(errors='replace').strip()} (pid {pid})")
    send({"processes": found})


def main(request: Json) -> None:
    {"table": table, "watch": watch, "files": files, "logs": logs, "survivors": survivors}[request["do"]](request)
