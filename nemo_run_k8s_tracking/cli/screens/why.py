"""A diagnosis."""

from __future__ import annotations

from rich.text import Text

from ...model import Diagnosis, Evidence
from .layout import facts, hanging, show, text

_RETRY = {
    True: "could succeed",
    False: "would fail in the same way",
    None: "may or may not help",
}


def diagnosis(cause: Diagnosis) -> None:
    show(text(cause.summary, "bold"), wrap=True)
    if cause.category is None:
        return
    values = {
        "Category": cause.category,
        "Node": cause.node,
        "Rank": cause.rank,
        "What to do": cause.advice,
        "A relaunch": _RETRY[cause.retry],
    }
    show(Text(), *facts({label: value for label, value in values.items() if value is not None}))
    evidence(cause)


def evidence(cause: Diagnosis) -> None:
    if not cause.evidence:
        return
    width = max(len(_place(each)) for each in cause.evidence)
    lines = []
    for each in cause.evidence:
        lines += hanging(text(f"  {_place(each):{width}}  ", "dim"), each.text)
    show(Text(), text("Evidence:", "dim"), *lines)


def _place(line: Evidence) -> str:
    return ":".join(str(part) for part in (line.node, line.line) if part)
