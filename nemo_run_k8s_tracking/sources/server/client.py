"""Calls to a SkyPilot API server, each with a deadline."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import os
import selectors
import subprocess
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

from ...kube.api import clock_ahead
from ...model import Json
from ...model.errors import CannotAskError, NotConfiguredError, SilenceError, TransientError
from ...streams import scope
from ..skypilot.combined import plain
from . import endpoint as endpoints

_HEALTH_SECONDS = 4
CALL_SECONDS = 30
_LASTING = (
    "Authentication",
    "Permission",
    "VersionMismatch",
    "Import",
    "ModuleNotFound",
    "Attribute",
    "Type",
    "NotSupported",
)


class ServerSaysError(CannotAskError):
    """One of SkyPilot's exceptions about a cluster, named by `kind`."""

    def __init__(self, message: str, kind: str, cluster_status: str | None) -> None:
        super().__init__(message)
        self.kind, self.cluster_status = kind, cluster_status


class Worker:
    """The process that runs the SDK. It ends when it is closed, or with ours."""

    def __init__(self, endpoint: str) -> None:
        self._process = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("worker.py"))],
            env={**os.environ, endpoints.VARIABLE: endpoint},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is ours to handle.
        )
        self.close = weakref.finalize(self, _end, self._process)

    def replies(self, request: Json, is_late: Callable[[float], bool]) -> Iterator[Json]:
        """Yield replies up to the last one. `is_late` is given the seconds since the one before."""
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin
        assert stdout
        with contextlib.suppress(BrokenPipeError):
            stdin.write(json.dumps(request).encode() + b"\n")
        held, heard = b"", time.monotonic()
        with selectors.DefaultSelector() as selector:
            selector.register(stdout, selectors.EVENT_READ)
            while True:
                scope.check()
                if not selector.select(0.2):
                    if is_late(time.monotonic() - heard):
                        raise SilenceError("it did not answer in time")
                    continue
                if not (data := stdout.read(1 << 16)):
                    raise TransientError("SkyPilot's client stopped unexpectedly")
                *whole, held = (held + data).split(b"\n")
                for reply in map(json.loads, whole):
                    yield reply
                    if "log" not in reply:
                        return
                heard = time.monotonic()


def _end(process: subprocess.Popen[bytes]) -> None:
    with process:
        process.kill()


class Server:
    """One endpoint. Jobs share it, since each worker takes seconds to import SkyPilot."""

    _shared: ClassVar[weakref.WeakValueDictionary[str | None, Server]] = weakref.WeakValueDictionary()

    @classmethod
    def at(cls, pinned: str | None) -> Server:
        endpoint = endpoints.configured() or pinned
        return cls._shared.setdefault(endpoint, cls(endpoint))

    def __init__(self, endpoint: str | None) -> None:
        self.address = endpoint and endpoints.without_credentials(endpoint)
        self.clock_ahead = 0.0
        self._endpoint = endpoint or endpoints.local()
        self._lock = threading.Lock()
        self._worker: Worker | None = None

    def __str__(self) -> str:
        return self.address or self._endpoint

    @property
    def is_configured(self) -> bool:
        return bool(self.address and importlib.util.find_spec("sky"))

    def call(self, name: str, **arguments: Any) -> Any:
        self._check_health()
        while not self._lock.acquire(timeout=0.2):
            scope.check()
        try:
            self._worker = self._worker or Worker(self._endpoint)
            *_, reply = self._worker.replies({"call": name, **arguments}, lambda quiet: quiet > CALL_SECONDS)
        except BaseException as error:
            if self._worker:
                self._worker.close()
            self._worker = None
            if isinstance(error, TransientError):
                raise TransientError(f"{self}: {error}") from None
            raise
        finally:
            self._lock.release()
        return self._result(reply)

    def stream(self, name: str, is_late: Callable[[float], bool], **arguments: Any) -> Iterator[bytes]:
        """Yield a log, from a worker of its own."""
        self._check_health()
        with contextlib.closing(Worker(self._endpoint)) as worker:
            for reply in worker.replies({"call": name, **arguments}, is_late):
                if "log" in reply:
                    yield reply["log"].encode(errors="replace")
                else:
                    self._result(reply)

    def _result(self, reply: Json) -> Any:
        if "error" not in reply:
            return reply["result"]
        kind = reply["error"]
        words = endpoints.without_credentials(" ".join(plain(reply["message"].encode(errors="replace")).split()))
        if kind.startswith("Cluster"):
            raise ServerSaysError(f"{self}: {words[:300]}", kind, reply["cluster_status"])
        failure = CannotAskError if any(word in kind for word in _LASTING) else TransientError
        raise failure(f"{self}: {kind}: {words[:300]}")

    def _check_health(self) -> None:
        """A quick look first: the SDK takes seconds to import, and waits ten minutes for a server that is down."""
        if not importlib.util.find_spec("sky"):
            raise NotConfiguredError("SkyPilot is not installed; the [nemo] extra brings it")
        import requests

        try:
            with requests.get(
                f"{self}/api/health", timeout=_HEALTH_SECONDS, allow_redirects=False, stream=True
            ) as response:
                self.clock_ahead = clock_ahead(response.headers.get("Date"))
        except (requests.RequestException, ValueError) as error:
            if not self.address:
                raise NotConfiguredError(
                    f"none is configured, and none runs at {self}; set {endpoints.VARIABLE}, or run `sky api start`"
                ) from None
            raise TransientError(
                f"{self} does not answer ({type(error).__name__}); check {endpoints.VARIABLE}"
            ) from None
        if response.status_code >= 500:
            raise TransientError(f"{self} is not up (HTTP {response.status_code})")
