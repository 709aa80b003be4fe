"""Every process of one attempt of a job, on all its nodes, and how each ended."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..model import Evidence
from . import processes
from .events import Attempt, NodeLog
from .processes import Process
from .signatures import Role

Place = tuple[str | None, int | None]  # a node and a rank


class Roster:
    """`has_failed` is what is known of the job from elsewhere than its logs, if anything."""

    def __init__(
        self,
        nodes: Sequence[NodeLog],
        attempts: Mapping[str | None, Attempt],
        has_failed: bool | None,
    ) -> None:
        self.nodes = {node.name: node for node in nodes}
        self.attempts = attempts
        self._has_failed = has_failed
        known = [each for node in attempts for each in processes.of_node(node, attempts[node])]
        self._is_in_distress = bool(known) or any(
            attempt.launchers_signal for attempt in attempts.values()
        )
        self.processes = known + self._unaccounted(known)
        self.silent = self.with_role(None) + processes.unheard_of(attempts, self.processes)

    def with_role(self, role: Role | None) -> list[Process]:
        return [each for each in self.processes if each.role is role]

    def reports(self, role: Role) -> list[Process]:
        """Return what drivers and schedulers say of nodes, unless a rank's error says the same."""
        named = {each.error.cause.signature.category for each in self.processes if each.error}
        latest = {
            node: Process(node, error=error)
            for node, attempt in self.attempts.items()
            for error in attempt.errors
            if error.is_report
            and error.role is role
            and error.cause.signature.category not in named
            and self._may_have_failed(node)
        }
        return list(latest.values())

    def place_of(self, suspects: Sequence[Process]) -> Place:
        """Return as much as the suspects have in common that sets them apart from the rest."""
        if len(suspects) == 1:
            return suspects[0].node, suspects[0].rank
        nodes = {each.node for each in suspects}
        if len(nodes) == 1 and len(self.nodes) > 1:
            return nodes.pop(), None
        return None, None

    def evidence_of(self, process: Process) -> list[Evidence]:
        if process.error:
            cause = process.error.cause
            lines = [cause.users_frame, cause.line, process.error.links[-1].line]
        else:
            exit_line = process.exit.line if process.exit else None
            lines = [self.attempts[process.node].last_remark, exit_line]
        return [line.as_evidence(process.node) for line in lines if line]

    def _unaccounted(self, known: list[Process]) -> list[Process]:
        """Return the anonymous errors that ended a process, on nodes with no launcher's account."""
        has_launchers = any(attempt.exits for attempt in self.attempts.values())
        known_errors = [each.error for each in known if each.error]
        heard = {each.node for each in known}
        found = []
        for node, attempt in self.attempts.items():
            errors = processes.anonymous_errors(attempt)
            if attempt.exits or attempt.launchers_signal or not errors:
                continue
            uncaught = [each for each in errors if each.may_be_uncaught]
            error = (uncaught or errors)[-1]
            if has_launchers:  # Then this node's would have spoken too, unless it was cut short.
                is_fatal = bool(attempt.stopped_pids) or any(map(error.is_like, known_errors))
            elif uncaught:
                is_fatal = node not in heard and self._may_have_failed(node)
            else:  # A script may log what it has caught, and then exit.
                is_last = error.cause.line in self.nodes[node].last_lines
                is_fatal = is_last and bool(self._has_failed)
            if is_fatal:
                found.append(Process(node, error=error))
        return found

    def _may_have_failed(self, node: str | None) -> bool:
        if self._is_in_distress:
            return True
        if self._has_failed is not None:
            return self._has_failed
        # A failure on one node would have shown on another that was training.
        return not any(
            each.progress and not processes.anonymous_errors(self.attempts[each.name])
            for each in self.nodes.values()
            if each.name != node
        )
