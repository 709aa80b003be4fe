"""SkyPilot's combined `run.log`, in which Ray has put a prefix before every node's lines. No I/O."""

from __future__ import annotations

import re
from typing import NamedTuple

_PREFIX = rb"(?:\x1b\[2m)?\x1b\[36m\(([^\n]*?),? ?pid=\d+(?:, ip=([^)\n]+))?\)\x1b\[0m "
_AT_START = re.compile(_PREFIX)
_REPEATED = re.compile(rb"(?<=\r)" + _PREFIX)
_RANKED = re.compile(rb"(\S+), rank=(\d+)")
_COLOUR = re.compile(rb"\x1b\[[0-9;]*m")
_CHATTER = re.compile(
    rb"[\d-]+ [\d:,]+\tINFO worker\.py"
    rb"|\S+ (Waiting for task resources on|Job started\. Streaming|Job finished \(status)"
    rb"|command terminated with exit code|Tailing logs of job|Job ID not provided|Shared connection to"
)
_DRIVER = re.compile(rb"ERROR: \x1b\[31mJob \d+")


class NodeLine(NamedTuple):
    node: str
    rank: int | None  # None for setup, which runs before ranks are given out.
    data: bytes


def parse(line: bytes) -> NodeLine | None:
    """Return the node's own bytes, or None if the line has no prefix."""
    if not (prefix := _AT_START.match(line)):
        return None
    data = _REPEATED.sub(b"", line[prefix.end() :])
    if ranked := _RANKED.fullmatch(prefix[1]):
        return NodeLine(ranked[1].decode(errors="replace"), int(ranked[2]), data)
    return NodeLine((prefix[2] or b"head").decode(errors="replace"), None if prefix[1] == b"setup" else 0, data)


def is_chatter(line: bytes) -> bool:
    """Whether it is one of the banners around every job's log."""
    return bool(_CHATTER.match(_COLOUR.sub(b"", line)))


def is_start(line: bytes) -> bool:
    return is_chatter(line) and b"Job started." in line


def is_verdict(line: bytes) -> bool:
    """Whether it is the driver's account of a failure."""
    return bool(_DRIVER.match(line))


def plain(line: bytes) -> str:
    return _COLOUR.sub(b"", line).decode(errors="replace").rstrip()
