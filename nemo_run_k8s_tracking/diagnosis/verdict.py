"""Where a failure began, from how each process ended.

The first of these that applies is the answer:

1. A process failed by itself, or a driver or scheduler reports a fault of its node.
2. A collective timed out. The rank that did not time out is the one that hung.
3. A launcher was stopped from outside.
4. The network or the rendezvous failed.
5. Ranks lost a peer. The rank that never reported is that peer.
"""

from __future__ import annotations

import re
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..model import Diagnosis, Evidence
from . import processes, signatures
from .advice import advised
from .events import Attempt, NodeLog
from .processes import Process
from .signatures import Role
from .text import Line

_LONGEST_QUOTE = 160
_SENT_SIGNALS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
_NAMED_BY_A_BARRIER = re.compile(r"Ranks? (\d{1,7}) failed to pass monitoredBarrier")
# These can also be what becomes of a rank whose peer has failed, so a plainer fault goes first.
_WEAK_CATEGORIES = ("script_error", "network", "crashed", "unknown")
_SAYS_LITTLE = ("rendezvous", "infrastructure", "unknown")


@dataclass(frozen=True)
class _Fault:
    process: Process
    category: str
    what: str
    error: str
    precedence: int = 0


def diagnose(nodes: Sequence[NodeLog], has_failed: bool | None = None) -> Diagnosis | None:
    """Return None if the logs show no failure.

    `has_failed` is what is known from elsewhere. It decides on a traceback that no launcher
    accounts for.
    """
    nodes = _with_every_restart(nodes)
    last = _Job(nodes, {node.name: node.attempts[-1] for node in nodes}, has_failed).diagnose()
    if last and last.category in _SAYS_LITTLE and any(len(node.attempts) > 1 for node in nodes):
        # After one node's failure, the others often cannot form a group again.
        before = {node.name: node.attempts[-2:][0] for node in nodes}
        has_trained = any(node.attempts[-1].steps for node in nodes if len(node.attempts) > 1)
        earlier = None if has_trained else _Job(nodes, before, has_failed).diagnose()
        if earlier and earlier.category not in _SAYS_LITTLE:
            return earlier
    return last


def by_signal(number: int | str) -> tuple[str, str, str]:
    """Return the category of a death by that signal, the words for it, and the signal's name."""
    names = {str(each.value): each.name for each in signal.Signals}
    name = names.get(str(number), str(number) if str(number).isupper() else f"signal {number}")
    if name in _SENT_SIGNALS:
        return "killed", "was killed", name
    return "crashed", "crashed", name


def _with_every_restart(nodes: Sequence[NodeLog]) -> list[NodeLog]:
    """A node that reports no steps writes nothing after a restart that goes well."""
    most = max((len(node.attempts) for node in nodes), default=0)
    return [
        replace(node, attempts=[*node.attempts, Attempt()])
        if len(node.attempts) < most and node.attempts[-1].is_to_be_restarted
        else node
        for node in nodes
    ]


class _Job:
    def __init__(
        self, nodes: Sequence[NodeLog], attempts: dict[str | None, Attempt], has_failed: bool | None
    ) -> None:
        self._nodes = {node.name: node for node in nodes}
        self._attempts = attempts
        self._has_failed = has_failed
        known = [each for node in attempts for each in processes.of_node(node, attempts[node])]
        self._is_in_distress = bool(known or self._stopped_launchers())
        self._processes = known + self._unaccounted(known)
        self._silent = [each for each in self._processes if each.role is None]
        self._silent += processes.unheard_of(attempts, self._processes)

    def diagnose(self) -> Diagnosis | None:
        reports = self._reports()
        failed = self._with(Role.FAULT) + [each for each in reports if each.role is Role.FAULT]
        timed_out = self._with(Role.TIMED_OUT)
        broken_links = [
            each for each in (*self._processes, *reports) if each.role is Role.BROKEN_LINK
        ]
        # What a worker raises on being stopped is not why it was stopped.
        on_its_own = [each for each in failed if not _is_teardown(each)]
        if on_its_own:
            return self._of_faults(on_its_own)
        if timed_out and not broken_links:
            return self._of_hang(timed_out)
        if failed:
            return self._of_faults(failed)
        if stopped := self._stopped_launchers():
            return self._of_stop(stopped)
        if (victims := self._with(Role.LOST_PEER)) and not broken_links:
            return self._of_lost_peer(victims)
        if broken_links:
            return _of_all("network", "The network between the nodes failed", broken_links)
        if waiting := self._with(Role.NO_RENDEZVOUS):
            return _of_all("rendezvous", "The ranks could not form a group", waiting)
        return None

    def _with(self, role: Role) -> list[Process]:
        return [each for each in self._processes if each.role is role]

    def _stopped_launchers(self) -> dict[str | None, tuple[Line, str]]:
        signals = {node: each.launchers_signal for node, each in self._attempts.items()}
        return {node: received for node, received in signals.items() if received}

    def _unaccounted(self, known: list[Process]) -> list[Process]:
        """Return the anonymous errors that ended a process, on nodes with no launcher's account."""
        has_launchers = any(attempt.exits for attempt in self._attempts.values())
        known_errors = [each.error for each in known if each.error]
        found = []
        for node, attempt in self._attempts.items():
            errors = processes.anonymous_errors(attempt)
            if attempt.exits or attempt.launchers_signal or not errors:
                continue
            uncaught = [each for each in errors if each.may_be_uncaught]
            error = (uncaught or errors)[-1]
            if has_launchers:  # Then this node's would have spoken too, unless it was cut short.
                is_fatal = bool(attempt.stopped_pids) or any(map(error.is_like, known_errors))
            elif any(each.node == node for each in known):
                is_fatal = False
            elif uncaught:
                is_fatal = self._may_have_failed(node)
            else:
                is_fatal = (
                    bool(self._has_failed) and error.cause.line in self._nodes[node].last_lines
                )
            if is_fatal:
                found.append(Process(node, error=error))
        return found

    def _may_have_failed(self, node: str | None) -> bool:
        if self._has_failed is not None or self._is_in_distress:
            return self._is_in_distress or bool(self._has_failed)
        # A failure on one node would have shown on another that was training.
        return not any(
            each.progress and not processes.anonymous_errors(self._attempts[each.name])
            for each in self._nodes.values()
            if each.name != node
        )

    def _reports(self) -> list[Process]:
        """A node's report counts where no error says the same of a rank."""
        named = {each.error.cause.signature.category for each in self._processes if each.error}
        latest = {
            (node, error.role): Process(node, error=error)
            for node, attempt in self._attempts.items()
            for error in attempt.errors
            if error.is_report
            and error.cause.signature.category not in named
            and not attempt.was_survived(error)
            and self._may_have_failed(node)
        }
        return list(latest.values())

    def _of_faults(self, failed: list[Process]) -> Diagnosis:
        faults = [_fault_of(each) for each in failed]
        sizes = Counter(map(_kind_of, faults))
        # Victims are many and alike, even where their error is one that the table does not know.
        first = min(
            faults, key=lambda each: (_weakness(each), each.precedence, sizes[_kind_of(each)])
        )
        alike = [each.process for each in faults if _kind_of(each) == _kind_of(first)]
        others = [each.process for each in faults if _kind_of(each) != _kind_of(first)]
        node, rank = self._place_of(alike)
        if rank is None and first.process.error and first.process.error.is_report:
            neighbours = [each for each in others if each.node == node]
            rank = neighbours[0].rank if len(neighbours) == 1 else None
        victims = [each for each in self._processes if each.role not in (Role.FAULT, None)]
        evidence = self._evidence_of(first.process)
        for process in (*alike[1:][-1:], *others[:1], *victims[:1]):
            evidence += _last_words(process)
        is_everywhere = len({each.node for each in alike}) == len(self._nodes) and not victims
        who = "The job" if rank is None and len(self._nodes) == 1 else _who(node, rank)
        if len(alike) > 1 and rank is None:
            who = "All ranks" if is_everywhere and not others else f"{len(alike)} ranks"
            who += f" on {node}" if node else ""
        what = first.what if len(alike) == 1 else _plural(first.what)
        return advised(
            first.category,
            f"{who} {what}: {_quoted(first.error)}",
            node=node,
            rank=rank,
            error=first.error,
            evidence=evidence,
        )

    def _of_hang(self, timed_out: list[Process]) -> Diagnosis:
        texts = (each.error.cause.text for each in timed_out if each.error)
        named = {int(found[1]) for found in map(_NAMED_BY_A_BARRIER.search, texts) if found}
        waiting = [each for each in self._processes if each.role is not Role.TIMED_OUT]
        # A rank that wakes after the others have gone finds its peers lost.
        suspects = (
            [each for each in (*self._silent, *waiting) if each.rank in named][:1]
            or [each for each in self._silent if each.was_forced]
            or [each for each in waiting if _is_teardown(each) and each.role is Role.FAULT]
            or self._silent
            or [each for each in waiting if each.role is Role.LOST_PEER]
        )
        node, rank = self._place_of(suspects)
        summary = "A collective timed out, and the logs do not single out a rank that stayed away"
        if node or rank is not None:
            summary = f"{_who(node, rank)} hung: other ranks timed out waiting for it"
        evidence = [*self._evidence_of(timed_out[0]), *_last_words(timed_out[-1])]
        evidence += _last_words(suspects[0]) if rank is not None else []
        return advised(
            "hang", summary, node=node, rank=rank, error=_error_of(timed_out[0]), evidence=evidence
        )

    def _of_stop(self, stopped: dict[str | None, tuple[Line, str]]) -> Diagnosis:
        waiting = [each for each in self._with(Role.NO_RENDEZVOUS) if each.node not in stopped]
        if waiting and not self._with(Role.LOST_PEER):
            return _of_all("rendezvous", "The ranks could not form a group", waiting)
        first, (line, number) = next(iter(stopped.items()))
        node = first if len(stopped) == 1 else None
        _, _, name = by_signal(number)
        where = f" on {node}" if node else ""
        return advised(
            "killed",
            f"torchrun{where} was stopped from outside: {name}",
            node=node,
            error=name,
            evidence=[line.as_evidence(first)],
        )

    def _of_lost_peer(self, victims: list[Process]) -> Diagnosis:
        if waiting := self._with(Role.NO_RENDEZVOUS):
            heard = {each.node for each in self._processes}
            if heard == set(self._nodes) and all(each.error for each in waiting):
                return _of_all("rendezvous", "The ranks could not form a group", waiting)
        # A rank that its launcher stopped was still there, so it is not the one that went.
        stopping = {node for node, attempt in self._attempts.items() if attempt.stopped_pids}
        listing = {each.node for each in self._processes if each.exit and each.was_stopped}
        gone = [
            each
            for each in self._silent
            if not each.was_stopped and (each.node not in stopping or each.node in listing)
        ]
        node, rank = self._place_of(gone)
        evidence = _last_words(victims[0])
        if node is None and rank is None:
            summary = "Ranks lost a peer, and no log shows which one went first, or why"
            return advised("unknown", summary, error=_error_of(victims[0]), evidence=evidence)
        if any(each.node == node for each in self._processes):
            summary = (
                f"{_who(node, rank)} left with no error, while the other ranks still needed it"
            )
            return advised("unknown", summary, node=node, rank=rank, evidence=evidence)
        last_line = [line.as_evidence(node) for line in self._nodes[node].last_lines[-1:]]
        return advised(
            "infrastructure",
            f"Node {node} was lost: its log stops with no error, and the others lost a peer",
            node=node,
            rank=rank,
            evidence=last_line + evidence,
        )

    def _place_of(self, suspects: Sequence[Process]) -> tuple[str | None, int | None]:
        if len(suspects) == 1:
            return suspects[0].node, suspects[0].rank
        nodes = {each.node for each in suspects}
        return nodes.pop() if len(nodes) == 1 and len(self._nodes) > 1 else None, None

    def _evidence_of(self, process: Process) -> list[Evidence]:
        if not process.error:
            return _last_words(process)
        cause = process.error.cause
        lines = [cause.users_frame, cause.line, process.error.links[-1].line]
        return [line.as_evidence(process.node) for line in lines if line]


def _is_teardown(process: Process) -> bool:
    return bool(process.was_stopped and process.error and process.error.is_after_stop)


def _fault_of(process: Process) -> _Fault:
    if process.error:
        signature = process.error.cause.signature
        precedence = signatures.precedence(signature)
        return _Fault(process, signature.category, signature.what, _error_of(process), precedence)
    assert process.exit
    if process.exit.code > 0:
        return _Fault(
            process, "unknown", "exited with no traceback", f"exit code {process.exit.code}"
        )
    return _Fault(process, *by_signal(-process.exit.code), len(signatures.SIGNATURES))


def _kind_of(fault: _Fault) -> tuple[str, str]:
    error = fault.process.error
    if error and error.is_native:
        return fault.category, error.cause.signature.name
    return fault.category, error.cause.type if error else fault.error


def _weakness(fault: _Fault) -> int:
    if fault.category == "crashed" and fault.error != "SIGABRT":
        return -1
    return _WEAK_CATEGORIES.index(fault.category) if fault.category in _WEAK_CATEGORIES else -1


def _of_all(category: str, summary: str, reporters: Sequence[Process]) -> Diagnosis:
    """For a failure between the ranks, where who reports it need not be where it began."""
    error = _error_of(reporters[0])
    evidence = [*_last_words(reporters[0]), *_last_words(reporters[-1])]
    return advised(category, f"{summary}: {_quoted(error)}", error=error, evidence=evidence)


def _error_of(process: Process) -> str:
    assert process.error
    line = process.error.cause.line
    assert line
    return line.shown()


def _last_words(process: Process) -> list[Evidence]:
    line = process.error.cause.line if process.error else process.exit and process.exit.line
    return [line.as_evidence(process.node)] if line else []


def _who(node: str | None, rank: int | None) -> str:
    if rank is None:
        return f"A process on {node}" if node else "The job"
    return f"Rank {rank} on {node}" if node else f"Rank {rank}"


def _plural(what: str) -> str:
    verb, space, rest = what.partition(" ")
    return {"was": "were", "has": "have"}.get(verb, verb) + space + rest.replace("its ", "their ")


def _quoted(error: str) -> str:
    return error if len(error) <= _LONGEST_QUOTE else f"{error[:_LONGEST_QUOTE]}..."
