"""The log endpoint, by the kubelet's rules."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

Record = tuple[int, bytes]  # Unix nanoseconds, and a line or part of one


def stamp(nanos: int) -> bytes:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(nanos // 10**9)).encode() + b".%09dZ" % (nanos % 10**9)


def parse_since(text: str | None) -> int:
    parsed = datetime.strptime(text, "%Y-%m-%dT%H:%M:%SZ").replace(tzinfo=timezone.utc) if text else None
    return int(parsed.timestamp()) * 10**9 if parsed else 0


def render(records: Iterable[Record], since: int = 0) -> Iterator[bytes]:
    """Only a record that starts a line gets a stamp, and one older than `since` is dropped even in mid-line."""
    starts_line = True
    for nanos, data in records:
        if nanos >= since:
            yield stamp(nanos) + b" " + data if starts_line else data
        starts_line = data.endswith(b"\n")


@dataclass
class FakeLog:
    """`faults` has one entry for each coming response: how it ends (reset, end or stall), after how many bytes."""

    current: list[Record] = field(default_factory=list)
    previous: list[Record] | None = None
    running: bool = True
    faults: list[tuple[str, int]] = field(default_factory=list)
    kubelet_error: bytes = b""
    streams: int = 0

    def write(self, data: bytes, at: float | None = None) -> None:
        for line in data.replace(b"\n", b"\n\0\0").split(b"\0\0"):
            if line:
                self.current.append((time.time_ns() if at is None else round(at * 1e6) * 1000, line))

    def serve(self, handler: Any, request: Any, stopped: threading.Event) -> None:
        assert request.get("timestamps").lower() == "true"
        records = self.previous if request.get("previous") == "true" else self.current
        if records is None:
            handler.reply(400, {"message": "previous terminated container not found"})
            return
        fault, room = self.faults.pop(0) if self.faults else ("", 1 << 62)
        since = parse_since(request.get("sinceTime"))
        if seconds := request.get("sinceSeconds"):
            since = time.time_ns() - int(seconds) * 10**9
        start = max(0, len(records) - int(request.get("tailLines", len(records))))
        handler.send_response(200)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        self.streams += 1
        live = self._records(records, start, request.get("follow") == "true", stopped)
        for data in [self.kubelet_error] if self.kubelet_error else render(live, since):
            if part := data[:room]:
                handler.wfile.write(b"%x\r\n%b\r\n" % (len(part), part))
            room -= len(part)
            if not room:
                break
        if fault == "stall":
            stopped.wait()
        if fault != "reset":
            handler.wfile.write(b"0\r\n\r\n")

    def _records(self, records: list[Record], index: int, follow: bool, stopped: threading.Event) -> Iterator[Record]:
        while True:
            more_to_come = follow and self.running and records is self.current and not stopped.is_set()
            while index < len(records):
                yield records[index]
                index += 1
            if not more_to_come:
                return
            time.sleep(0.005)
