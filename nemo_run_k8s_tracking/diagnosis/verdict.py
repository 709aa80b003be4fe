"""Where a failure began, from how each process ended.

The first of these that applies is the answer:

1. A process failed by itself, or a driver or scheduler reports a fault of its node.
2. A link between two nodes broke.
3. A collective timed out. The rank that did not time out is the one that hung.
4. The ranks never formed a group.
5. A launcher was stopped from outside.
6. Ranks lost a peer. The rank that never reported is that peer.
7. A launcher says that a process ended badly, and nothing says why.
"""

from __future__ import annotations

import re
import signal
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ..model import Diagnosis
from . import hints, signatures
from .advice import advised, quoted, who
from .events import Attempt, NodeEvents, attempt_before_last
from .processes import ProcessEnd, RankTable
from .signatures import Role, Signature
from .text import AuthoredLine
from .tracebacks import Link

_NAMED_BY_A_BARRIER = re.compile(r"Ranks? (\d{1,7}) failed to pass monitoredBarrier")
_CANNOT_CONNECT = re.compile(r"connectFullMesh|[Cc]onnect [^\n]{0,100}Connection refused")
_SAYS_LITTLE = ("rendezvous", "infrastructure", "unknown")
_OF_THE_JOBS_MAKING = ("missing_file", "import_error", "script_error")
_MAY_PASS = ("Access refused", "A damaged checkpoint", "Too many open files")
_AVOID_THE_RACE = "Give each rank a cache of its own, or let one rank write while the others wait."
_SIGNAL_NAMES = {str(each.value): each.name for each in signal.Signals}
_SENT_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
# These can also be what becomes of a rank whose peer has failed; the higher, the more often.
_WEAKNESS = {"script_error": 1, "killed": 1, "network": 2, "SIGABRT": 3, "unknown": 4}


@dataclass(frozen=True)
class Fault:
    """What a process failed of. `kind` is the same for processes that failed alike."""

    category: str
    what: str
    error: str
    kind: str
    precedence: int = len(signatures.SIGNATURES)
    retry: bool | None = None
    advice: str | None = None


def diagnose(nodes: Sequence[NodeEvents], has_failed: bool | None = None) -> Diagnosis | None:
    """Return None if the logs show no failure.

    `has_failed` is what is known from elsewhere. It decides on a traceback that no launcher
    accounts for.
    """
    if len(nodes) == 1 and (found := _of_mixed_nodes(nodes[0], has_failed)):
        return found
    nodes = _with_every_restart(nodes)
    last = _of_attempt(
        RankTable(nodes, {each.name: each.attempts[-1] for each in nodes}, has_failed)
    )
    restarted = [node.attempts[-1] for node in nodes if len(node.attempts) > 1]
    if not (last and last.category in _SAYS_LITTLE and restarted):
        return last
    if any(attempt.steps for attempt in restarted):
        return last
    # After one failure, the ranks often cannot form a group again.
    before = {node.name: attempt_before_last(node.attempts) for node in nodes}
    earlier = _of_attempt(RankTable(nodes, before, has_failed))
    return earlier if earlier and earlier.category not in _SAYS_LITTLE else last


def of_complaint(node: NodeEvents, lines: Iterable[AuthoredLine]) -> Diagnosis | None:
    """For a log with no traceback and no launcher's account. `lines` go back from its end."""
    if not (hint := hints.for_exit(lines)):
        return None
    fault = _fault_of_hint(hint)
    return advised(
        fault.category,
        f"The log has no traceback, and ends with this error: {quoted(fault.error)}",
        node=node.name,
        error=fault.error,
        evidence=[hint.line.as_evidence(node.name)],
        advice=fault.advice,
    )


def _of_mixed_nodes(log: NodeEvents, has_failed: bool | None) -> Diagnosis | None:
    """srun writes every node's torchrun into one log, where each looks like a restart.

    Return the first that failed by itself, of those that ended with no step between them.
    """
    if len(log.attempts) == 1 or not any(each.other_exits for each in log.attempts):
        return None
    start = max((index for index, each in enumerate(log.attempts) if each.has_gone_on), default=0)
    for attempt in log.attempts[start:]:
        # One node's summary does not account for another node's ranks.
        ranks = RankTable([log], {log.name: replace(attempt, has_summary=False)}, has_failed)
        if failed := _failed_by_themselves(ranks):
            found = _of_faults(ranks, failed)
            if found.category not in _SAYS_LITTLE:
                return found
    return None


def _with_every_restart(nodes: Sequence[NodeEvents]) -> list[NodeEvents]:
    """A node that reports no steps writes nothing after a restart that goes well."""
    most = max((len(node.attempts) for node in nodes), default=0)
    return [
        replace(node, attempts=[*node.attempts, Attempt()])
        if len(node.attempts) < most and node.attempts[-1].is_to_be_restarted
        else node
        for node in nodes
    ]


def _failed_by_themselves(ranks: RankTable) -> list[ProcessEnd]:
    """What a worker raises on being stopped is not why it was stopped."""
    failed = ranks.with_role(Role.FAULT) + ranks.reports(Role.FAULT)
    return [each for each in failed if not (each.failed_on_being_stopped or each.is_a_guess)]


def _of_attempt(ranks: RankTable) -> Diagnosis | None:
    if failed := _failed_by_themselves(ranks):
        return _with_doubt_of_deepep(ranks, _of_faults(ranks, failed))
    ended = ranks.other_exits()
    signalled = [each for each in ended if each.exit and each.exit.code < 0]
    return (
        _of_broken_link(ranks)
        or _of_hang(ranks)
        or _of_rendezvous(ranks)
        or _of_stopped_launcher(ranks)
        or _of_any(ranks, signalled or ranks.with_role(Role.FAULT))
        or _of_lost_peer(ranks)
        or _of_any(ranks, ended)
    )


def _with_doubt_of_deepep(ranks: RankTable, found: Diagnosis) -> Diagnosis:
    """DeepEP's kernels use their peers' memory, so a rank that gives up can crash another."""
    gave_up = [each for each in ranks.with_role(Role.TIMED_OUT) if "DeepEP" in each.error_text]
    if not (gave_up and found.category == "crashed" and "CUDA" in (found.error or "")):
        return found
    summary = f"{found.summary} But DeepEP timed out on another rank, which may have come first"
    evidence = (*found.evidence, *gave_up[0].last_words())
    return advised("unknown", summary, error=found.error, evidence=evidence)


def _of_any(ranks: RankTable, failed: list[ProcessEnd]) -> Diagnosis | None:
    return _of_faults(ranks, failed) if failed else None


def _of_broken_link(ranks: RankTable) -> Diagnosis | None:
    reporters = ranks.with_role(Role.BROKEN_LINK) + ranks.reports(Role.BROKEN_LINK)
    if not reporters:
        return None
    found = _with_no_place("network", "The link between two nodes broke", reporters)
    # A link that is set up wrongly fails with the same words, but before the first step.
    return found if ranks.has_stepped else replace(found, retry=None)


def _of_hang(ranks: RankTable) -> Diagnosis | None:
    timed_out = ranks.with_role(Role.TIMED_OUT) + ranks.reports(Role.TIMED_OUT)
    if not timed_out:
        return None
    messages = (each.error.cause.text for each in timed_out if each.error)
    named = {int(found[1]) for found in map(_NAMED_BY_A_BARRIER.search, messages) if found}
    suspects = (
        [each for each in (*ranks.silent, *ranks.processes) if each.rank in named][:1]
        or [each for each in ranks.silent if each.was_forced]
        or list(filter(None, [ranks.absent_by_number()]))
        or ranks.silent + ranks.with_role(Role.FAULT)
        # A rank that wakes after the others have gone finds its peers lost.
        or ranks.with_role(Role.LOST_PEER)
    )
    node, rank = ranks.place_of(suspects)
    summary = f"{who(node, rank)} hung: other ranks timed out waiting for it"
    evidence = ranks.evidence_of(timed_out[0]) + timed_out[-1].last_words()
    if rank is not None:
        evidence += suspects[0].last_words()
    elif node is None:
        summary = "A collective timed out, and the logs do not single out a rank that stayed away"
        if timed_out[0].error and timed_out[0].error.is_report:
            summary = f"The ranks hung, by their monitors: {quoted(timed_out[0].error_text)}"
    error = timed_out[0].error_text
    return advised("hang", summary, node=node, rank=rank, error=error, evidence=evidence)


def _of_rendezvous(ranks: RankTable) -> Diagnosis | None:
    waiting = ranks.with_role(Role.NO_RENDEZVOUS)
    # With a node gone in silence, the others may have lost a rendezvous that had worked.
    has_a_silent_node = len({each.node for each in ranks.processes}) < len(ranks.nodes)
    if not waiting or (has_a_silent_node and _victims(ranks)):
        return None
    found = _with_no_place("rendezvous", "The ranks could not form a group", waiting)
    node, rank = ranks.place_of(ranks.silent)
    if rank is None:
        return found
    summary = f"{who(node, rank)} never joined the group: the others gave up waiting for it."
    return replace(found, summary=summary, node=node, rank=rank)


def _of_stopped_launcher(ranks: RankTable) -> Diagnosis | None:
    stopped = [
        (node, *attempt.launchers_signal)
        for node, attempt in ranks.attempts.items()
        if attempt.launchers_signal
    ]
    if not stopped:
        return None
    first, line, number = stopped[0]
    name = fault_of_signal(number).error
    node = first if len(stopped) == 1 else None
    where = f" on {node}" if node else ""
    summary = f"torchrun{where} was stopped from outside: {name}"
    return advised("killed", summary, node=node, error=name, evidence=[line.as_evidence(first)])


def _of_lost_peer(ranks: RankTable) -> Diagnosis | None:
    victims = _victims(ranks)
    if not victims:
        return None
    # A rank that its launcher stopped was still there. Older launchers do not say which they were.
    listing = {each.node for each in ranks.processes if each.exit and each.was_stopped}
    gone = [
        each
        for each in ranks.silent
        if not each.was_stopped
        and (each.node in listing or not ranks.attempts[each.node].stopped_pids)
    ]
    node, rank = ranks.place_of(gone)
    evidence = victims[0].last_words()
    if node is None and rank is None:
        error = victims[0].error
        if error and _CANNOT_CONNECT.search(error.cause.text) and not ranks.has_stepped:
            return _with_no_place("network", "The ranks could not connect to each other", victims)
        summary = "Ranks lost a peer, and no log shows which one went first, or why"
        return advised("unknown", summary, error=victims[0].error_text, evidence=evidence)
    has_spoken = any(each.node == node for each in ranks.processes)
    if has_spoken or any(error.is_the_launchers for error in ranks.attempts[node].errors):
        summary = f"{who(node, rank)} left with no error, while the other ranks still needed it"
        return advised("unknown", summary, node=node, rank=rank, evidence=evidence)
    summary = f"Node {node} was lost: its log stops with no error, and the others lost a peer"
    last_line = [line.as_evidence(node) for line in ranks.nodes[node].last_lines[-1:]]
    evidence = last_line + evidence
    return advised("infrastructure", summary, node=node, rank=rank, evidence=evidence, retry=True)


def _victims(ranks: RankTable) -> list[ProcessEnd]:
    """A launcher that loses its rendezvous while its workers run has lost a peer too."""
    return ranks.with_role(Role.LOST_PEER) + [
        each
        for each in ranks.with_role(Role.NO_RENDEZVOUS)
        if ranks.attempts[each.node].stopped_pids and not ranks.attempts[each.node].exits
    ]


def _with_no_place(category: str, summary: str, reporters: Sequence[ProcessEnd]) -> Diagnosis:
    """Who reports a failure between the ranks need not be where it began."""
    error = reporters[0].error_text
    evidence = reporters[0].last_words() + reporters[-1].last_words()
    fault = _fault_of(reporters[0])
    return advised(
        category,
        f"{summary}: {quoted(error)}",
        error=error,
        evidence=evidence,
        retry=fault.retry,
        advice=fault.advice,
    )


def fault_of_signal(number: int | str) -> Fault:
    """It takes a name too."""
    name = str(number)
    if name.isdecimal():
        name = _SIGNAL_NAMES.get(name, f"signal {name}")
    if name in _SENT_SIGNALS:
        return Fault("killed", "was killed", name, name)
    return Fault("crashed", "crashed", name, name)


def _of_faults(ranks: RankTable, failed: list[ProcessEnd]) -> Diagnosis:
    """Choose among the processes that failed by themselves."""
    groups = defaultdict(list)
    for process in failed:
        fault = _fault_of(process)
        groups[fault.category, fault.kind].append(process)
    alike, *other_groups = sorted(groups.values(), key=_likeliest_first)
    others = [process for group in other_groups for process in group]
    alike = [each for each in alike if each.error and each.rank in each.error.failed_ranks] or alike
    first = alike[0]
    hint = ranks.hint_for(first)
    fault = _described(ranks, first, hint)

    reports_anothers_fault = hint and hint.signature.role is not Role.FAULT
    node, rank = (None, None) if reports_anothers_fault else ranks.place_of(alike)
    neighbours = [each for each in others if each.node == node]
    if first.error and first.error.is_report and len(neighbours) == 1:
        rank = neighbours[0].rank
    victims = [each for each in ranks.processes if each.role not in (Role.FAULT, None)]
    is_everyone = bool(first.error) and not (victims or others)
    subject = _subject(ranks, alike, is_everyone=is_everyone, node=node, rank=rank)
    what = fault.what if len(alike) == 1 else _plural(fault.what)
    summary = f"{subject} {what}: {quoted(fault.error)}"
    if first.error and (detail := first.error.cause.detail) and not hint:
        summary = f"{subject} {what}: NCCL says: {quoted(detail.shown())}"
    if first.is_a_guess:
        summary += "; that is the last error in the log, but it may have been caught"
        fault = replace(fault, retry=None)
    if others and others[0].node != first.node and _odds(other_groups[0]) == _odds(alike):
        summary += f"; but {others[0].node} failed in another way, and may have been first"
        node = None
        rank = None
        if _fault_of(others[0]).retry != fault.retry:
            fault = replace(fault, retry=None)
    if len(ranks.nodes) == 1:
        node = first.node

    evidence = [hint.line.as_evidence(first.node)] if hint else []
    evidence += ranks.evidence_of(first)
    for process in (alike[-1], *others[:1], *victims[:1]):
        evidence += process.last_words()
    return advised(
        fault.category,
        summary,
        node=node,
        rank=rank,
        error=fault.error,
        evidence=evidence,
        retry=fault.retry,
        advice=fault.advice,
    )


def _described(ranks: RankTable, process: ProcessEnd, hint: hints.Hint | None) -> Fault:
    """Return all that can be said of the process that was chosen."""
    if hint:
        return _fault_of_hint(hint)
    if not process.error:
        return _fault_of(process)
    fault = _fault_of_row(hints.described(process.error.cause), process.error.shown())
    if fault.retry is not False:
        return fault
    cause = process.error.cause
    if fault.category in _OF_THE_JOBS_MAKING and hints.may_be_a_race(cause):
        return replace(fault, retry=None, advice=_AVOID_THE_RACE)
    # Code that has caught a failed request may go on with nothing, and fail on that.
    follows_an_outage = fault.category == "script_error" and any(
        each.cause.signature.category in ("network", "infrastructure")
        for each in ranks.attempts[process.node].errors
    )
    if follows_an_outage or (ranks.has_stepped and _is_a_librarys_complaint(cause)):
        return replace(fault, retry=None, advice=None)
    return fault


def _fault_of_hint(hint: hints.Hint) -> Fault:
    fault = _fault_of_row(hint.signature, hint.line.shown())
    if hint.is_sure and hint.signature.role is Role.FAULT:
        return fault
    return replace(fault, retry=None)


def _fault_of_row(signature: Signature, error: str) -> Fault:
    return Fault(
        signature.category,
        signature.what or "failed",
        error,
        signature.name,
        signatures.precedence(signature),
        signature.retry,
        signature.advice,
    )


def _is_a_librarys_complaint(cause: Link) -> bool:
    """Whether a library found a file or a value not to be as it expected.

    At the start, that is how the job was set up. Once it has trained, it may as well be a race
    between ranks, one bad read, a slow leak, or a token that has run out.
    """
    if not cause.is_from_a_library:
        return False
    signature = hints.described(cause)
    if signature is signatures.BY_TYPE_ALONE:
        return cause.type in ("AssertionError", "ValueError")
    return signature.category == "missing_file" or signature.name in _MAY_PASS


def _fault_of(process: ProcessEnd) -> Fault:
    if error := process.error:
        fault = _fault_of_row(error.cause.signature, error.shown())
        return fault if error.is_native else replace(fault, kind=error.cause.type)
    assert process.exit
    if process.exit.code < 0:
        return fault_of_signal(-process.exit.code)
    code = f"exit code {process.exit.code}"
    return Fault("unknown", "exited with no traceback in the log", code, code)


def _odds(alike: list[ProcessEnd]) -> tuple[int, int, int, bool]:
    """The lower, the likelier that they began it.

    Victims are many and alike, even where their error is one that the table does not know.
    """
    fault = _fault_of(alike[0])
    weakness = _WEAKNESS.get(fault.kind) or _WEAKNESS.get(fault.category, 0)
    return weakness, fault.precedence, len(alike), alike[0].error is None


def _likeliest_first(alike: list[ProcessEnd]) -> tuple[object, ...]:
    """On one node, the order of the lines is that of the events."""
    first = alike[0]
    return _odds(alike), first.node or "", first.error.first_line.number if first.error else 0


def _subject(
    ranks: RankTable, alike: list[ProcessEnd], is_everyone: bool, node: str | None, rank: int | None
) -> str:
    if len(alike) == 1:
        return "The job" if rank is None and len(ranks.nodes) == 1 else who(node, rank)
    if is_everyone and {each.node for each in alike} == set(ranks.nodes):
        return "All ranks"
    return f"{len(alike)} ranks on {node}" if node else f"{len(alike)} ranks"


def _plural(what: str) -> str:
    verb, space, rest = what.partition(" ")
    return {"was": "were", "has": "have"}.get(verb, verb) + space + rest.replace("its ", "their ")
