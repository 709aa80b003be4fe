"""The log endpoint, by the kubelet's rules."""

from __future__ import annotations

import io
import math
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

Record = tuple[int, bytes]  # Unix nanoseconds, and a line or part of one

RECORD_BYTES = 16384  # containerd's longest


def stamp(nanos: int) -> bytes:
    seconds, fraction = divmod(nanos, 10**9)
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(seconds)).encode() + b".%09dZ" % fraction


def parse_since(text: str | None) -> int:
    if not text:
        return 0
    parsed = datetime.strptime(text, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=timezone.utc)
    return int(parsed.timestamp()) * 10**9


def render(records: Iterable[Record], since: int = 0) -> Iterator[bytes]:
    """Only a record that starts a line gets a stamp.

    One before `since` is dropped even in mid-line.
    """
    starts_line = True
    for nanos, data in records:
        if nanos >= since:
            yield stamp(nanos) + b" " + data if starts_line else data
        starts_line = data.endswith(b"\n")


@dataclass
class FakeLog:
    """One container's log.

    `faults` says for each coming response how it ends (reset, end or stall), after how many bytes.
    """

    current: list[Record] = field(default_factory=list)
    previous: list[Record] | None = None
    running: bool = True
    faults: list[tuple[str, int]] = field(default_factory=list)
    kubelet_error: bytes = b""
    streams: int = 0
    bytes_served: int = 0

    def write(self, data: bytes, at: float | None = None) -> None:
        source = io.BytesIO(data)
        while record := source.readline(RECORD_BYTES):
            nanos = time.time_ns() if at is None else round(at * 1e6) * 1000
            self.current.append((nanos, record))

    def serve(self, handler: Any, request: Any, stopped: threading.Event) -> None:
        assert request.get("timestamps").lower() == "true"
        records = self.previous if request.get("previous", "").lower() == "true" else self.current
        if records is None:
            handler.reply(400, {"message": "previous terminated container not found"})
            return
        fault, room = self.faults.pop(0) if self.faults else ("", math.inf)
        body = self._body(records, request, stopped)
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        self.streams += 1
        for data in body:
            part = data[: min(room, len(data))]
            if part:
                self.bytes_served += len(part)
                handler.wfile.write(b"%x\r\n%b\r\n" % (len(part), part))
            room -= len(part)
            if not room:
                break
        if fault == "stall":
            stopped.wait()
        if fault != "reset":
            handler.wfile.write(b"0\r\n\r\n")

    def _body(
        self, records: list[Record], request: Any, stopped: threading.Event
    ) -> Iterable[bytes]:
        if self.kubelet_error:
            return [self.kubelet_error]
        since = parse_since(request.get("sinceTime"))
        if seconds := request.get("sinceSeconds"):
            since = time.time_ns() - int(seconds) * 10**9
        start = max(0, len(records) - int(request.get("tailLines", len(records))))
        follow = request.get("follow", "").lower() == "true"
        return render(self._records(records, start, follow, stopped), since)

    def _records(
        self, records: list[Record], index: int, follow: bool, stopped: threading.Event
    ) -> Iterator[Record]:
        while True:
            more_to_come = (
                follow and self.running and records is self.current and not stopped.is_set()
            )
            while index < len(records):
                yield records[index]
                index += 1
            if not more_to_come:
                return
            time.sleep(0.005)
