"""A diagnosis."""

from __future__ import annotations

from rich.text import Text

from ...model import Diagnosis, Evidence
from .layout import columns, show, text

_RETRY = {
    True: "could succeed",
    False: "would fail in the same way",
    None: "may or may not help",
}


def diagnosis(cause: Diagnosis) -> None:
    show(text(cause.summary, "bold"), wrap=True)
    if cause.category is None:
        return
    facts = {
        "Category": cause.category,
        "Node": cause.node,
        "Rank": cause.rank,
        "What to do": cause.advice,
        "A relaunch": _RETRY[cause.retry],
    }
    rows = [
        [text(f"{label}:", "dim"), text(value)]
        for label, value in facts.items()
        if value is not None
    ]
    show(Text(), *columns(rows))
    evidence(cause)


def evidence(cause: Diagnosis) -> None:
    if not cause.evidence:
        return
    width = max(len(_place(each)) for each in cause.evidence)
    lines = [
        text(f"  {_place(each):{width}}  ", "dim") + text(each.text, "not dim")
        for each in cause.evidence
    ]
    show(Text(), text("Evidence:", "dim"), *lines)


def _place(line: Evidence) -> str:
    return ":".join(str(part) for part in (line.node, line.line) if part)
