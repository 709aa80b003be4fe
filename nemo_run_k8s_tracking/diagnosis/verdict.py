"""Where a failure began, from how each process ended.

The first of these that applies is the answer:

1. A process failed by itself, or a driver or scheduler reports a fault of its node.
2. A link between two nodes broke.
3. A collective timed out. The rank that did not time out is the one that hung.
4. The ranks never formed a group.
5. A launcher was stopped from outside.
6. Ranks lost a peer. The rank that never reported is that peer.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ..model import Diagnosis
from . import faults
from .advice import advised, quoted, who
from .events import Attempt, NodeLog, attempt_before_last
from .processes import Process
from .roster import Roster
from .signatures import Role

_NAMED_BY_A_BARRIER = re.compile(r"Ranks? (\d{1,7}) failed to pass monitoredBarrier")
_SAYS_LITTLE = ("rendezvous", "infrastructure", "unknown")


def diagnose(nodes: Sequence[NodeLog], has_failed: bool | None = None) -> Diagnosis | None:
    """Return None if the logs show no failure.

    `has_failed` is what is known from elsewhere. It decides on a traceback that no launcher
    accounts for.
    """
    nodes = _with_every_restart(nodes)
    last = _of_attempt(Roster(nodes, {each.name: each.attempts[-1] for each in nodes}, has_failed))
    restarted = [node.attempts[-1] for node in nodes if len(node.attempts) > 1]
    if not (last and last.category in _SAYS_LITTLE and restarted):
        return last
    if any(attempt.steps for attempt in restarted):
        return last
    # After one failure, the ranks often cannot form a group again.
    before = {node.name: attempt_before_last(node.attempts) for node in nodes}
    earlier = _of_attempt(Roster(nodes, before, has_failed))
    return earlier if earlier and earlier.category not in _SAYS_LITTLE else last


def _with_every_restart(nodes: Sequence[NodeLog]) -> list[NodeLog]:
    """A node that reports no steps writes nothing after a restart that goes well."""
    most = max((len(node.attempts) for node in nodes), default=0)
    return [
        replace(node, attempts=[*node.attempts, Attempt()])
        if len(node.attempts) < most and node.attempts[-1].is_to_be_restarted
        else node
        for node in nodes
    ]


def _of_attempt(roster: Roster) -> Diagnosis | None:
    failed = roster.with_role(Role.FAULT) + roster.reports(Role.FAULT)
    # What a worker raises on being stopped is not why it was stopped.
    if on_their_own := [each for each in failed if not each.failed_on_being_stopped]:
        return faults.diagnose(roster, on_their_own)
    return (
        _of_broken_link(roster)
        or _of_hang(roster)
        or _of_rendezvous(roster)
        or _of_stopped_launcher(roster)
        or (faults.diagnose(roster, failed) if failed else _of_lost_peer(roster))
    )


def _of_broken_link(roster: Roster) -> Diagnosis | None:
    reporters = roster.with_role(Role.BROKEN_LINK) + roster.reports(Role.BROKEN_LINK)
    if not reporters:
        return None
    return _with_no_place("network", "The link between two nodes broke", reporters)


def _of_hang(roster: Roster) -> Diagnosis | None:
    timed_out = roster.with_role(Role.TIMED_OUT)
    if not timed_out:
        return None
    messages = (each.error.cause.text for each in timed_out if each.error)
    named = {int(found[1]) for found in map(_NAMED_BY_A_BARRIER.search, messages) if found}
    suspects = (
        [each for each in (*roster.silent, *roster.processes) if each.rank in named][:1]
        or [each for each in roster.silent if each.was_forced]
        or roster.silent + roster.with_role(Role.FAULT)
        # A rank that wakes after the others have gone finds its peers lost.
        or roster.with_role(Role.LOST_PEER)
    )
    node, rank = roster.place_of(suspects)
    summary = f"{who(node, rank)} hung: other ranks timed out waiting for it"
    evidence = roster.evidence_of(timed_out[0]) + timed_out[-1].last_words()
    if rank is not None:
        evidence += suspects[0].last_words()
    elif node is None:
        summary = "A collective timed out, and the logs do not single out a rank that stayed away"
    error = timed_out[0].error_text
    return advised("hang", summary, node=node, rank=rank, error=error, evidence=evidence)


def _of_rendezvous(roster: Roster) -> Diagnosis | None:
    waiting = roster.with_role(Role.NO_RENDEZVOUS)
    # With a node gone in silence, the others may have lost a rendezvous that had worked.
    has_a_silent_node = len({each.node for each in roster.processes}) < len(roster.nodes)
    if not waiting or (has_a_silent_node and _victims(roster)):
        return None
    found = _with_no_place("rendezvous", "The ranks could not form a group", waiting)
    node, rank = roster.place_of(roster.silent)
    if rank is None:
        return found
    summary = f"{who(node, rank)} never joined the group: the others gave up waiting for it."
    return replace(found, summary=summary, node=node, rank=rank)


def _of_stopped_launcher(roster: Roster) -> Diagnosis | None:
    stopped = [
        (node, *attempt.launchers_signal)
        for node, attempt in roster.attempts.items()
        if attempt.launchers_signal
    ]
    if not stopped:
        return None
    first, line, signal = stopped[0]
    name = faults.of_signal(signal).error
    node = first if len(stopped) == 1 else None
    where = f" on {node}" if node else ""
    summary = f"torchrun{where} was stopped from outside: {name}"
    return advised("killed", summary, node=node, error=name, evidence=[line.as_evidence(first)])


def _of_lost_peer(roster: Roster) -> Diagnosis | None:
    victims = _victims(roster)
    if not victims:
        return None
    # A rank that its launcher stopped was still there. Older launchers do not say which they were.
    listing = {each.node for each in roster.processes if each.exit and each.was_stopped}
    gone = [
        each
        for each in roster.silent
        if not each.was_stopped
        and (each.node in listing or not roster.attempts[each.node].stopped_pids)
    ]
    node, rank = roster.place_of(gone)
    evidence = victims[0].last_words()
    if node is None and rank is None:
        summary = "Ranks lost a peer, and no log shows which one went first, or why"
        return advised("unknown", summary, error=victims[0].error_text, evidence=evidence)
    has_spoken = any(each.node == node for each in roster.processes)
    if has_spoken or any(error.is_the_launchers for error in roster.attempts[node].errors):
        summary = f"{who(node, rank)} left with no error, while the other ranks still needed it"
        return advised("unknown", summary, node=node, rank=rank, evidence=evidence)
    summary = f"Node {node} was lost: its log stops with no error, and the others lost a peer"
    last_line = [line.as_evidence(node) for line in roster.nodes[node].last_lines[-1:]]
    return advised("infrastructure", summary, node=node, rank=rank, evidence=last_line + evidence)


def _victims(roster: Roster) -> list[Process]:
    """A launcher that loses its rendezvous while its workers run has lost a peer too."""
    return roster.with_role(Role.LOST_PEER) + [
        each
        for each in roster.with_role(Role.NO_RENDEZVOUS)
        if roster.attempts[each.node].stopped_pids and not roster.attempts[each.node].exits
    ]


def _with_no_place(category: str, summary: str, reporters: Sequence[Process]) -> Diagnosis:
    """Who reports a failure between the ranks need not be where it began."""
    error = reporters[0].error_text
    evidence = reporters[0].last_words() + reporters[-1].last_words()
    return advised(category, f"{summary}: {quoted(error)}", error=error, evidence=evidence)
