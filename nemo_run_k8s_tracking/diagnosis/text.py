"""A log's lines as their author wrote them: with no colours, and no prefix of a launcher's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..model import Evidence
from ..streams.colours import without_colours
from ..streams.notices import printable

# No pattern sees more of a line than this, so none can spin.
LONGEST_LINE = 2000
_LONGEST_SHOWN = 400

# torchtitan calls its role `rank`, so a `[rank0]:` with no space after it may be a local rank.
_PREFIX = re.compile(
    r"""
    \[rank(?P<rank>\d{1,7})\]:(?:[ ]|$|(?=\[[IWEF][\d ]))  # PyTorch, once its process group is up
    | \[[A-Za-z_][\w.-]{0,80}?(?P<local_rank>\d{1,3})\]:   # torchrun --tee: a role, a local rank
    | \((?P<node>[\w.-]{1,80}),[ ]rank=\d[^()]{0,200}\)[ ]?  # SkyPilot
    | \([^()]{0,200}?\bpid=\d[^()]{0,200}\)[ ]?            # Ray
    | \((?P<our_node>head|(?:worker|master|node)[\d-]{1,12})\)[ ]  # nemo-k8s logs
    | \[pod/(?P<pod>[^/\s]{1,253})/[^\]\s]{1,63}\][ ]      # kubectl logs --prefix
    | \d{4}-\d\d-\d\dT[\d:.]{8,18}(?:Z|[+-]\d\d:\d\d)[ ]   # kubectl logs --timestamps
    | [ ]{0,4}(?P<task>\d{1,5}):[ ]                        # srun --label
    """,
    re.VERBOSE | re.ASCII,
)
# A progress bar has no line end, so another rank's line can begin right after it.
_BAR = re.compile(r"[^|]*%\|[^|]*\|[^\[]{0,40}\[[^\]]*\](?=\S)")


class Line(NamedTuple):
    """`node` is set where a prefix names one, as in a log that holds several nodes' lines."""

    number: int
    text: str
    node: str | None = None
    rank: int | None = None
    local_rank: int | None = None

    def shown(self) -> str:
        return printable(self.text.strip()[:_LONGEST_SHOWN])

    def as_evidence(self, node: str | None) -> Evidence:
        return Evidence(node, self.number, self.shown())


def decode(data: bytes) -> str:
    return without_colours(data.decode("utf-8-sig", errors="replace"))


def lines(text: str, first_number: int = 1) -> Iterator[Line]:
    """Yield each line, and each drawing of a progress bar under the number of its line."""
    for number, whole in enumerate(text.split("\n"), first_number):
        node = None
        for piece in _pieces(whole):
            line = _without_prefixes(number, piece, node)
            node = line.node
            if line.text:
                yield line


def _pieces(whole: str) -> Iterator[str]:
    for drawing in whole.split("\r"):
        bar = _BAR.match(drawing, 0, LONGEST_LINE)
        end = bar.end() if bar else 0
        if bar:
            yield drawing[:end]
        yield drawing[end : end + LONGEST_LINE]


def _without_prefixes(number: int, raw: str, node: str | None) -> Line:
    rank = None
    local_rank = None
    start = 0
    while prefix := _PREFIX.match(raw, start):
        start = prefix.end()
        if prefix.lastgroup == "rank":
            rank = int(prefix["rank"])
        elif prefix.lastgroup == "local_rank":
            local_rank = int(prefix["local_rank"])
        elif prefix.lastgroup == "task":
            node = f"task {prefix['task']}"
        elif prefix.lastgroup:
            node = prefix[prefix.lastgroup]
    return Line(number, raw[start:].rstrip(), node, rank, local_rank)
