"""Running the product as a user would."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from nemo_run_k8s_tracking import LogLine

T = TypeVar("T")

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent


@dataclass(frozen=True)
class Result:
    code: int
    raw: bytes
    err: str

    def __repr__(self) -> str:
        return f"exit {self.code}\n{self.out[-3000:].replace('─', '')}\n{self.err[-3000:]}"

    @property
    def out(self) -> str:
        return self.raw.decode(errors="replace")

    def json(self) -> Any:
        assert self.code == 0, self.err
        return json.loads(self.raw)


def environment_with(changes: Mapping[str, object]) -> dict[str, str]:
    """Return our environment with those changes, of which None unsets."""
    merged = {**os.environ, **changes}
    return {key: str(value) for key, value in merged.items() if value is not None}


class Running:
    """A command in the background, whose output can be read as it comes."""

    def __init__(
        self, *command: object, env: dict[str, str | None] | None = None, cwd: Path | None = None
    ) -> None:
        program = BIN / str(command[0]) if (BIN / str(command[0])).exists() else command[0]
        self.process = subprocess.Popen(
            [str(word) for word in (program, *command[1:])],
            env=environment_with(env or {}),
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        self.stdout = bytearray()
        self.stderr = bytearray()
        pipes = (self.process.stdout, self.stdout), (self.process.stderr, self.stderr)
        self._readers = [
            threading.Thread(target=_collect, args=pair, daemon=True) for pair in pipes
        ]
        for reader in self._readers:
            reader.start()

    def __enter__(self) -> Running:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def expect(self, text: str, timeout: float = 90) -> None:
        """Wait until the text has appeared on stdout or stderr."""
        deadline = time.monotonic() + timeout
        while True:
            is_open = any(reader.is_alive() for reader in self._readers)
            over = time.monotonic() > deadline or not is_open
            if text.encode() in self.stdout + self.stderr:
                return
            assert not over, (
                f"no {text!r} in {bytes(self.stdout[-2000:])!r} or {bytes(self.stderr[-3000:])!r}"
            )
            time.sleep(0.02)

    def finish(self, timeout: float = 110) -> Result:
        with self:
            try:
                self.process.wait(timeout)
            except subprocess.TimeoutExpired:
                raise AssertionError(
                    f"still running: {self.stdout[-2000:]!r} {self.stderr[-3000:]!r}"
                ) from None
        for reader in self._readers:
            reader.join(10)
        return Result(
            self.process.returncode, bytes(self.stdout), self.stderr.decode(errors="replace")
        )


def _collect(pipe: Any, into: bytearray) -> None:
    with pipe:
        while data := pipe.read1():
            into += data


def run(*command: object, timeout: float = 110, **options: Any) -> Result:
    return Running(*command, **options).finish(timeout)


def nemo_k8s(*arguments: object, **options: Any) -> Result:
    result = run("nemo-k8s", *arguments, **options)
    assert "Traceback" not in result.err, result.err
    return result


def eventually(check: Callable[[], T], timeout: float = 60) -> T:
    """Return the first true result of `check`."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.1)
    return result


def isolated_environment(home: Path) -> dict[str, str | None]:
    """Return the changes that keep a test away from the user's own files and servers."""
    inherited = [
        name for name in os.environ if name.startswith(("SKYPILOT_", "KUBERNETES_", "NEMO_K8S_"))
    ]
    proxies = [name for name in os.environ if name.lower().endswith("_proxy")]
    return {
        **dict.fromkeys(inherited + proxies),
        "HOME": str(home),
        "KUBECONFIG": str(home / "no-kubeconfig"),
        "NEMO_K8S_HOME": str(home / "record"),
        "NEMORUN_HOME": str(home / "nemo_run"),
        "SKYPILOT_DISABLE_USAGE_COLLECTION": "1",
        "SKYPILOT_DISABLE_LOCAL_API_SERVER": "1",
        "SKYPILOT_API_SERVER_LOCAL_PORT": "1",
        "COLUMNS": "200",
    }


def numbered(count: int, word: str = "line") -> bytes:
    return "".join(f"{word} {number}\n" for number in range(1, count + 1)).encode()


def raw(stream: Iterable[LogLine]) -> bytes:
    return b"".join(line.raw for line in stream)
