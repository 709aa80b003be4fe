"""How each process of a job ended, from every node's events.

PyTorch marks an uncaught exception with its rank once the process group is up. Any other traceback
is anonymous: it may be from before that, or have been caught. The launcher's account tells which.
If every worker that failed has an error of its own, the anonymous ones ended nobody.
"""

from __future__ import annotations

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..model import Evidence
from .events import Attempt, Exit
from .signatures import Role
from .tracebacks import Error


@dataclass(frozen=True)
class Process:
    """With neither an error nor an exit of its own, it never reported."""

    node: str | None
    rank: int | None = None
    error: Error | None = None
    exit: Exit | None = None
    was_stopped: bool = False  # by its launcher
    was_forced: bool = False

    @property
    def role(self) -> Role | None:
        if self.error:
            return Role.FAULT if self.error.role is Role.RELAY else self.error.role
        return Role.FAULT if self.exit and not self.was_stopped else None

    @property
    def failed_on_being_stopped(self) -> bool:
        return bool(self.was_stopped and self.error and self.error.is_after_stop)

    @property
    def error_text(self) -> str:
        return self.error.shown() if self.error else ""

    def last_words(self) -> list[Evidence]:
        line = self.error.cause.line if self.error else self.exit and self.exit.line
        return [line.as_evidence(self.node)] if line else []


def of_node(node: str | None, attempt: Attempt) -> list[Process]:
    """Return the workers that the launcher names, or that name themselves; and the launcher."""
    errors = [each for each in attempt.errors if not each.is_report]
    workers_errors = [each for each in errors if not each.is_the_launchers]
    first_rank = _first_rank(attempt)
    workers = [
        _worker(node, attempt, exit, first_rank, workers_errors) for exit in attempt.exits.values()
    ]
    named = {worker.rank for worker in workers}
    unlisted = {
        error.first_line.rank: error
        for error in workers_errors
        if error.first_line.rank not in (None, *named) and _may_have_ended_it(attempt, error)
    }
    # The summary leaves out workers that ended well, and in older releases those that it stopped.
    workers += [
        Process(node, rank, error, was_stopped=bool(attempt.stopped_pids))
        for rank, error in unlisted.items()
        if attempt.stopped_pids or not attempt.has_summary
    ]
    launcher = [
        Process(node, error=each)
        for each in errors
        if each.is_the_launchers and each.may_be_uncaught and each.role is not Role.RELAY
    ]
    return _with_anonymous_errors(workers, anonymous_errors(attempt)) + launcher[-1:]


def anonymous_errors(attempt: Attempt) -> list[Error]:
    """Return the workers' errors that name no global rank, and after which no steps came."""
    errors = [
        error
        for error in attempt.errors
        if error.first_line.rank is None and not (error.is_report or error.is_the_launchers)
    ]
    return [each for each in errors if each.role is not Role.RELAY] or errors


def unheard_of(attempts: Mapping[str | None, Attempt], known: Sequence[Process]) -> list[Process]:
    """Return the ranks that must have run, going by the others' numbers, and left no trace."""
    heard = {each.node for each in known}
    silent = [node for node in attempts if node not in heard]
    per_node = max((_workers_seen(attempt) for attempt in attempts.values()), default=0)
    stated = filter(None, map(_first_rank, attempts.values()))
    if not per_node or any(first % per_node for first in stated):
        return [Process(node) for node in silent]
    first_ranks = {
        each.node: each.rank - each.rank % per_node for each in known if each.rank is not None
    }
    taken = {process.rank for process in known}
    unnamed = {process.node for process in known if process.rank is None and process.exit}
    missing = [
        Process(node, rank)
        for node, first in first_ranks.items()
        if node not in unnamed
        for rank in range(first, first + per_node)
        if rank not in taken
    ]
    free = set(range(len(attempts))) - taken
    if per_node == len(silent) == len(free) == 1:
        return [Process(silent[0], free.pop())]
    return missing + [Process(node) for node in silent]


def _worker(
    node: str | None, attempt: Attempt, exit: Exit, first_rank: int | None, errors: list[Error]
) -> Process:
    rank = exit.rank
    if rank is None and first_rank is not None:
        rank = first_rank + exit.local_rank
    if rank is None and not attempt.stopped_pids:
        ranks = {error.first_line.rank for error in errors} - {None}
        rank = ranks.pop() if len(ranks) == 1 and exit.code > 0 else None
    own = [each for each in errors if rank is not None and each.first_line.rank == rank]
    fatal = [each for each in own if exit.code == 1 or _may_have_ended_it(attempt, each)]
    error = _most_telling([each for each in fatal if not each.is_quoted] or fatal)
    was_stopped = exit.pid in attempt.stopped_pids
    if error and error.role is Role.FAULT and exit.code == -signal.SIGKILL and not was_stopped:
        error = None  # No exception ends a process like that.
    return Process(node, rank, error, exit, was_stopped, exit.pid in attempt.forced_pids)


def _may_have_ended_it(attempt: Attempt, error: Error) -> bool:
    return not attempt.was_survived(error) and (error.may_be_uncaught or error.is_quoted)


def _most_telling(errors: list[Error]) -> Error | None:
    """The last counts. But NCCL's watchdog aborts a process whose own error has ended its work."""
    pythons = [each for each in errors if not each.is_native and each.role is Role.FAULT]
    if errors and errors[-1].is_native and pythons and pythons[-1].may_be_uncaught:
        return pythons[-1]
    timeouts = [each for each in errors if each.is_native and each.role is Role.TIMED_OUT]
    if timeouts:
        return timeouts[0]  # Its later words only repeat that.
    return errors[-1] if errors else None


def _with_anonymous_errors(workers: list[Process], errors: list[Error]) -> list[Process]:
    """Give them to the workers that failed with no error of their own."""
    lacking = [each for each in workers if each.role is Role.FAULT and not each.error]
    fitting = {each: [error for error in errors if _fits(error, each)] for each in lacking}
    lacking = [each for each in lacking if fitting[each]]
    if not lacking:
        return workers
    others = [each for each in workers if each not in lacking]
    candidates = [error for error in errors if any(error in each for each in fitting.values())]
    last = candidates[-1]
    if last.first_line.local_rank is not None:
        return others + [replace(each, error=fitting[each][-1]) for each in lacking]
    stopped = [each for each in workers if each.role is None]
    chosen = _last_errors(candidates, failed=len(lacking), stopped=len(stopped))
    faults = [error for error in chosen if error.role is Role.FAULT]
    if len(lacking) == 1 and (len(faults) == 1 or len(chosen) == 1):
        return [*others, replace(lacking[0], error=(faults or [last])[0])]
    if all(error.is_like(last) for error in chosen):
        if len(chosen) == len(lacking) + len(stopped):
            lacking += stopped
        if len(chosen) <= len(lacking):
            return [replace(each, error=last) if each in lacking else each for each in workers]
    return others + [replace(lacking[0], rank=None, error=error) for error in chosen]


def _last_errors(errors: list[Error], failed: int, stopped: int) -> list[Error]:
    """Return one for each worker that failed, and any that stopped ones had the time to print."""
    last = errors[-1]
    of_the_stopped = [
        error
        for error in errors[-failed - stopped : -failed]
        if (error.may_be_uncaught or error.handler == last.handler)
        and (last.role is not Role.FAULT or error.is_like(last))
    ]
    return errors[-failed:] + of_the_stopped


def _fits(error: Error, worker: Process) -> bool:
    assert worker.exit
    code = worker.exit.code
    if error.first_line.local_rank not in (None, worker.exit.local_rank):
        return False
    if error.is_native:
        return code > 0 or code == -signal.SIGABRT
    return code == 1


def _first_rank(attempt: Attempt) -> int | None:
    """Return the global rank of the node's local rank 0."""
    pairs: list[tuple[int | None, int | None]] = []
    pairs += [(each.rank, each.local_rank) for each in attempt.exits.values()]
    pairs += [(each.first_line.rank, each.first_line.local_rank) for each in attempt.errors]
    for rank, local_rank in pairs:
        if rank is not None and local_rank is not None and rank >= local_rank:
            return rank - local_rank
    return None


def _workers_seen(attempt: Attempt) -> int:
    pids = attempt.stopped_pids | {each.pid for each in attempt.exits.values()}
    return max([len(pids), *(local_rank + 1 for local_rank in attempt.exits)])
