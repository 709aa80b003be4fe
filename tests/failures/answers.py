"""Scoring `why`, and torchrun's own "Root Cause", on the planted failures.

python -m tests.failures.answers
"""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

from nemo_run_k8s_tracking import Diagnosis
from nemo_run_k8s_tracking.api import log_files

from .cases import CASES, LATER, LOGS, Case

ROOT_CAUSE = re.compile(r"Root Cause .*?rank +: (\d+)", re.DOTALL)


def files_of(name: str) -> list[Path]:
    return sorted((LOGS / name).glob("*.log"))


def grade(case: Case, answer: Diagnosis) -> str:
    """An answer is `unknown` if it leaves out the category or the place, and says nothing false."""
    node = None if case.node is None else f"node{case.node}"
    truth = (case.category, node, case.rank)
    if (answer.category, answer.node, answer.rank) == truth:
        return "right" if case.error in (answer.error or "") else "wrong"
    is_misplaced = answer.node not in (None, node) or answer.rank not in (None, case.rank)
    is_misnamed = answer.category not in ("unknown", case.category)
    return "wrong" if is_misplaced or is_misnamed else "unknown"


def grade_torchrun(name: str) -> str:
    """Its answer is the rank that the first node's log names."""
    named = ROOT_CAUSE.search(files_of(name)[0].read_text(errors="replace"))
    if not named:
        return "unknown"
    return "right" if int(named[1]) == CASES[name].rank else "wrong"


if __name__ == "__main__":
    answers = {name: log_files.diagnose(files_of(name)) for name in CASES}
    grades = {name: grade(CASES[name], answers[name]) for name in CASES}
    with_a_rank = [name for name, case in CASES.items() if case.rank is not None]
    print("all:", dict(Counter(grades.values())))
    print("planted later:", dict(Counter(grades[name] for name in LATER)))
    print(f"of {len(with_a_rank)} with one rank to blame:")
    print("  why names it in", sum(answers[name].rank == CASES[name].rank for name in with_a_rank))
    print("  torchrun:", dict(Counter(map(grade_torchrun, with_a_rank))))
    for name in CASES:
        if grades[name] != "right":
            print(f"{grades[name]}: {name}: {answers[name].summary}")
