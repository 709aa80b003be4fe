"""Reading one pod's log files exactly: the place is a byte offset, so a new connection goes on from the last."""

from __future__ import annotations

import contextlib
import re
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from ...kube import pods
from ...kube.api import Api, path
from ...model import Chunk, Emit, Gap, Json, Origin
from ...model.errors import NotFoundError, TransientError, UnauthorizedError
from ...streams import lines, retry, scope
from . import remote
from .cluster import is_running

_TRIES_AFTER_THE_END = 4


def rank_of(file: str) -> int | None:
    """A file is `setup.log`, or `run.log` on a one-node cluster, or else `RANK-NODE.log`."""
    ranked = re.match(r"(\d+)-", file)
    return int(ranked[1]) if ranked else 0 if file == "run.log" else None


class NodeLog:
    """`request` is the probe's. `have` says how much of which file the caller already has."""

    def __init__(
        self, api: Api, pod: Json, origin: Origin, request: Json, emit: Emit, have: Mapping[Origin, int]
    ) -> None:
        self.rank: int | None = None
        self.run_lines = 0
        self.complete = False
        self._api, self._pod, self._request, self._emit = api, pod, {**request, "first": True, "inodes": {}}, emit
        self._base = self._origin = origin
        self._received = {each.file or "": size for each, size in have.items() if each.uid == origin.uid}
        self._splitter, self._file = lines.Splitter(), ""
        self._generations: Counter[str] = Counter()
        self._attempts = self._failures = 0

    def read(self, over: threading.Event | None = None) -> None:
        """Read to the end; with `over`, follow until it is set. If the pod goes first, `complete` stays false."""

        def attempt() -> bool:
            try:
                return self._attempt(over)
            except UnauthorizedError as error:
                if over is None or over.is_set():
                    raise
                raise TransientError(str(error)) from None  # The wait beside this thread decides when to give up.

        with contextlib.suppress(NotFoundError):
            while not retry.call(attempt, retry.FOLLOWER if over else retry.PLAIN):
                scope.sleep(0.05)
            self.complete = True
        self._pass_on(self._splitter.flush())

    def _attempt(self, over: threading.Event | None) -> bool:
        """Return whether the end was reached. Raises TransientError only if nothing came."""
        ended = over is None or over.is_set()
        if self._attempts:
            self._pod = self._api.get(
                path("pods", self._pod["metadata"]["namespace"], pods.name(self._pod)), retry.ONCE
            )
        self._attempts += 1
        unreachable = ended and pods.node_is_silent(self._pod) and self._failures
        if pods.uid(self._pod) != self._base.uid or not is_running(self._pod) or unreachable:
            raise NotFoundError
        request, progressed = {**self._request, "do": "logs", "offsets": self._received, "follow": not ended}, False
        try:
            for message, payload in remote.messages(
                self._api, self._pod, request, finish=over.is_set if over else bool
            ):
                progressed |= "file" in message or "caught_up" in message
                self._take(message, payload)
        except TransientError:
            self._failures += ended and not progressed
            if progressed:
                self._failures = 0
                return False
            if over and self._failures >= _TRIES_AFTER_THE_END and pods.terminating(self._pod):
                raise NotFoundError from None
            raise
        return True

    def _take(self, message: Json, payload: bytes) -> None:
        if "file" in message:
            self._switch_to(message["file"])
            self._received[message["file"]] += len(payload)
            self._pass_on(self._splitter.feed(payload))
        elif "caught_up" in message:
            self._pass_on(self._splitter.progress())
        elif "opened" in message:
            self._request["inodes"][message["opened"]] = message["inode"]
        elif "replaced" in message:
            self._begin_again(message["replaced"], message["lost"])
        elif self._request.pop("first", False):
            self._request.update(tail=None, tail_bytes=None)  # The start is fixed now, and a resume must not move it.
            self._received.update(message["offsets"])
            for file, offset in message["offsets"].items():
                self._switch_to(file)
                self._emit(Chunk(self._origin, b"", offset))

    def _begin_again(self, file: str, lost: bool) -> None:
        """The file was rotated or truncated. What follows is a stream of its own, whose offsets start at 0."""
        self._pass_on(self._splitter.flush())
        self._received[file], self._file = 0, ""
        self._generations[file] += 1
        self._request["inodes"].pop(file, None)
        if lost:
            why = f"{file} in pod {self._base.pod} was rotated or truncated; what it held unread is lost"
            self._emit(Gap(why, self._base.pod, self._base.container))

    def _switch_to(self, file: str) -> None:
        if file != self._file:
            self._pass_on(self._splitter.flush())
            generation = self._generations[file]
            self._file = file
            self._origin = replace(self._base, file=f"{file}.{generation}" if generation else file, rank=rank_of(file))
            self._received.setdefault(file, 0)
            self.rank = self._origin.rank if self._origin.rank is not None else self.rank

    def _pass_on(self, data: bytes) -> None:
        if data:
            offset = self._received[self._file] - len(self._splitter.held) - len(data)
            if self._origin.rank is not None:
                self.run_lines += data.count(b"\n")
            self._emit(Chunk(self._origin, data, offset))
