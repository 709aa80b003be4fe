"""A log's lines as their author wrote them: with no colours, and no prefix of a launcher's."""

from __future__ import annotations

import re
from typing import NamedTuple

from ..streams.colours import without_colours

# No pattern sees more of a line than this, so none can spin.
LONGEST_LINE = 2000

_PREFIX = re.compile(
    r"""
    \[rank(?P<rank>\d{1,7})\]:[ ]?                      # PyTorch, once its process group is up
    | \[[A-Za-z_][\w.-]{0,80}?(?P<local_rank>\d{1,3})\]:  # torchrun --tee: its role and local rank
    | \([^()]{0,200}?\bpid=\d+[^()]{0,200}\)[ ]           # Ray, and so SkyPilot
    | \((?:head|(?:worker|master|node)[\d-]{1,12})\)[ ]   # nemo-k8s logs
    | \[pod/[^\]\s]{1,320}\][ ]                           # kubectl logs --prefix
    | \d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)[ ]  # kubectl logs --timestamps
    | [ ]{0,4}\d{1,5}:[ ]                                 # srun --label
    """,
    re.VERBOSE | re.ASCII,
)


class Line(NamedTuple):
    text: str
    rank: int | None = None
    local_rank: int | None = None


def parse(raw: str) -> Line:
    """Take the prefixes off a line, and keep what they say of its author."""
    text = without_colours(raw[:LONGEST_LINE]).lstrip("\ufeff")
    rank = local_rank = None
    start = 0
    while prefix := _PREFIX.match(text, start):
        start = prefix.end()
        if prefix["rank"]:
            rank = int(prefix["rank"])
        elif prefix["local_rank"]:
            local_rank = int(prefix["local_rank"])
    return Line(text[start:].rstrip(), rank, local_rank)
