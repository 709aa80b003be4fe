"""What the programs share. It is sent along with each."""

from __future__ import annotations

import _thread
import glob
import json
import os
import select
import sys

TYPE_CHECKING = False  # Importing `typing` would add a tenth to the time that a status takes.
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]

ABANDONED_SECONDS = 60


def send(message: Json, payload: bytes = b"") -> None:
    header = json.dumps(dict(message, size=len(payload))).encode()
    sys.stdout.buffer.write(header + b"\n" + payload)
    sys.stdout.buffer.flush()


def read(path: str, limit: int = -1) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(limit)
    except OSError:
        return b""


def log_folder(job: Json) -> str:
    if job.get("log_dir"):
        return str(os.path.expanduser(job["log_dir"]))
    # With no row to say where, the folder is the one named after the job's id.
    pattern = os.path.join(
        glob.escape(os.path.expanduser("~")), "sky_logs", f"{int(job['job_id'])}-*"
    )
    return max(glob.glob(pattern), key=os.path.getmtime, default=pattern)


class Client:
    """Exits when stdin closes or falls silent.

    A process started by exec gets no signal when its caller is gone.
    """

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
