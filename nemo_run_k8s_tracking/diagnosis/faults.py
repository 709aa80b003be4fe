"""Choosing among the processes that failed by themselves."""

from __future__ import annotations

import signal
from collections import defaultdict
from dataclasses import dataclass

from ..model import Diagnosis
from . import signatures
from .advice import advised, quoted, who
from .processes import Process
from .roster import Roster
from .signatures import Role

_SIGNAL_NAMES = {str(each.value): each.name for each in signal.Signals}
_SENT_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
# These can also be what becomes of a rank whose peer has failed; the higher, the more often.
_WEAKNESS = {"script_error": 1, "killed": 1, "network": 2, "SIGABRT": 3, "unknown": 4}


@dataclass(frozen=True)
class Fault:
    """`kind` is the same for processes that failed alike."""

    category: str
    what: str
    error: str
    kind: str
    precedence: int = len(signatures.SIGNATURES)


def of_signal(number: int | str) -> Fault:
    """It takes a name too."""
    name = str(number)
    if name.isdecimal():
        name = _SIGNAL_NAMES.get(name, f"signal {name}")
    if name in _SENT_SIGNALS:
        return Fault("killed", "was killed", name, name)
    return Fault("crashed", "crashed", name, name)


def diagnose(roster: Roster, failed: list[Process]) -> Diagnosis:
    groups = defaultdict(list)
    for process in failed:
        fault = _fault_of(process)
        groups[fault.category, fault.kind].append(process)
    alike, *other_groups = sorted(groups.values(), key=_likeliest_first)
    others = [process for group in other_groups for process in group]
    first = alike[0]
    fault = _fault_of(first)

    node, rank = roster.place_of(alike)
    neighbours = [each for each in others if each.node == node]
    if first.error and first.error.is_report and len(neighbours) == 1:
        rank = neighbours[0].rank
    victims = [each for each in roster.processes if each.role not in (Role.FAULT, None)]
    is_everyone = bool(first.error) and not (victims or others)
    subject = _subject(roster, alike, is_everyone=is_everyone, node=node, rank=rank)
    what = fault.what if len(alike) == 1 else _plural(fault.what)
    summary = f"{subject} {what}: {quoted(fault.error)}"
    if others and others[0].node != first.node and _odds(other_groups[0]) == _odds(alike):
        summary += f"; but {others[0].node} failed in another way, and may have been first"
        node = None
        rank = None

    evidence = roster.evidence_of(first)
    for process in (alike[-1], *others[:1], *victims[:1]):
        evidence += process.last_words()
    return advised(
        fault.category, summary, node=node, rank=rank, error=fault.error, evidence=evidence
    )


def _fault_of(process: Process) -> Fault:
    if error := process.error:
        signature = error.cause.signature
        kind = signature.name if error.is_native else error.cause.type
        precedence = signatures.precedence(signature)
        return Fault(signature.category, signature.what, error.shown(), kind, precedence)
    assert process.exit
    if process.exit.code < 0:
        return of_signal(-process.exit.code)
    code = f"exit code {process.exit.code}"
    return Fault("unknown", "exited with no traceback in the log", code, code)


def _odds(alike: list[Process]) -> tuple[int, int, int, bool]:
    """The lower, the likelier that they began it.

    Victims are many and alike, even where their error is one that the table does not know.
    """
    fault = _fault_of(alike[0])
    weakness = _WEAKNESS.get(fault.kind) or _WEAKNESS.get(fault.category, 0)
    return weakness, fault.precedence, len(alike), alike[0].error is None


def _likeliest_first(alike: list[Process]) -> tuple[object, ...]:
    """On one node, the order of the lines is that of the events."""
    first = alike[0]
    return _odds(alike), first.node or "", first.error.first_line.number if first.error else 0


def _subject(
    roster: Roster, alike: list[Process], is_everyone: bool, node: str | None, rank: int | None
) -> str:
    if len(alike) == 1:
        return "The job" if rank is None and len(roster.nodes) == 1 else who(node, rank)
    if is_everyone and {each.node for each in alike} == set(roster.nodes):
        return "All ranks"
    return f"{len(alike)} ranks on {node}" if node else f"{len(alike)} ranks"


def _plural(what: str) -> str:
    verb, space, rest = what.partition(" ")
    return {"was": "were", "has": "have"}.get(verb, verb) + space + rest.replace("its ", "their ")
