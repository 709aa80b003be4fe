"""Starting `worker.py`, and reading its replies within a deadline."""

from __future__ import annotations

import contextlib
import json
import os
import selectors
import subprocess
import sys
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path

from ..model import Json
from ..model.errors import SilenceError, TransientError
from ..streams import scope
from .endpoint import VARIABLE

# Takes the seconds since the last reply, and says whether to give up.
IsLate = Callable[[float], bool]

_CHECK_SECONDS = 0.2


class Worker:
    """The process that runs the SDK. It ends when it is closed, or with ours."""

    def __init__(self, endpoint: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("worker.py"))],
            env={**os.environ, VARIABLE: endpoint},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is ours to handle.
        )
        self.close = weakref.finalize(self, _end, self._process)

    def replies(self, request: Json, is_late: IsLate) -> Iterator[Json]:
        """Yield pieces of a log, if the request is for one, and then the result or the error."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(request).encode() + b"\n")
        held = b""
        while True:
            *whole, held = (held + self._read(is_late)).split(b"\n")
            for reply in map(json.loads, whole):
                yield reply
                if "log" not in reply:
                    return

    def _read(self, is_late: IsLate) -> bytes:
        stdout = self._process.stdout
        assert stdout
        began = time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(stdout, selectors.EVENT_READ)
            scope.check()
            while not selector.select(_CHECK_SECONDS):
                scope.check()
                if is_late(time.monotonic() - began):
                    raise SilenceError("it did not answer in time")
        data: bytes = stdout.read(1 << 16)
        if not data:
            raise TransientError("SkyPilot's client stopped unexpectedly")
        return data


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()
