"""The diagnosis of a job, from its state and its logs; or of logs alone.

Kubernetes' evidence comes first. When a pod is killed or evicted, all that the logs hold is how the
other ranks took it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ..model import NAN, SLOW, Diagnosis, Evidence, JobStatus, State, health_in_words
from ..streams.notices import printable
from . import verdict
from .advice import ABOUT_A_POD, advised, no_failure, who, without_relaunch
from .events import NodeEvents
from .launchers import signal_of

_CATEGORY_OF_REASON = {
    "OOMKilled": "host_out_of_memory",
    **dict.fromkeys(("Evicted", "Preempted", "NodeLost", "PodDeleted"), "infrastructure"),
    **dict.fromkeys(("WorkerLost", "DriverDied", "DriverFailed", "AttemptLost"), "infrastructure"),
    **dict.fromkeys(("ControllerFailed", "NoResources"), "infrastructure"),
    "MasterNotFound": "rendezvous",
}
# In a pod's reason, a TrainJob's reason, and the Training Operator's message.
_PAST_A_DEADLINE = re.compile(r"\bDeadlineExceeded\b|longer than (?:the )?specified deadline")
_CANNOT_PULL = re.compile(r"ErrImage|ImagePullBackOff|InvalidImageName")
_SKYPILOT_NODE = re.compile(r"-(head|worker\d+)$")
_OVER_ITS_OWN_LIMIT = re.compile(r"exceed\w* (?:the|its) [\w ]{0,40}limit")
_LOOKS_LIKE_AN_ERROR = re.compile(r"error|fatal|failed|not found|^E: ", re.IGNORECASE)
_COMMAND_NOT_FOUND = 127
_NODES_QUOTED = 2


def of_logs(nodes: Sequence[NodeEvents]) -> Diagnosis:
    """The tasks in an experiment's log are separate jobs. The first with a cause is explained."""
    tasks = defaultdict(list)
    for node in nodes:
        tasks[node.task].append(node)
    causes = [(task, found) for task in tasks if (found := verdict.diagnose(tasks[task]))]
    if not causes:
        ends = (verdict.of_complaint(node, [node.last_word]) for node in nodes if node.last_word)
        found = _of_unread(nodes) or next(filter(None, ends), None)
        return found or no_failure("Nothing in the logs shows a failure.")
    task, found = min(causes, key=lambda each: each[1].category == "unknown")
    if task and len(tasks) > 1:
        return replace(found, summary=f"Task {task}: {found.summary}", task=task)
    return found


def _of_unread(nodes: Sequence[NodeEvents]) -> Diagnosis | None:
    evidence = [node.unread.as_evidence(node.name) for node in nodes if node.unread]
    if not evidence:
        return None
    summary = "The log has a traceback that could not be read: it is cut short, or in an odd form"
    return advised("unknown", summary, evidence=evidence)


def of_state(status: JobStatus) -> Diagnosis | None:
    """Return the diagnosis if the state settles it, whatever the logs say."""
    if status.state is State.SUCCEEDED and status.health:
        summary = f"The job has succeeded, but {health_in_words(status)}."
        return replace(no_failure(summary), advice="`nemo-k8s steps` shows each step.")
    if status.state is State.SUCCEEDED and status.reason and status.confirmed:
        return no_failure(printable(status.message))
    if status.state in (State.SUCCEEDED, State.CANCELLED, State.PENDING):
        return no_failure(f"The job has not failed: it is {status.state}.")
    if status.finished and _PAST_A_DEADLINE.search(f"{status.reason} {status.message}"):
        return _of_deadline(status)
    category = _CATEGORY_OF_REASON.get(status.reason or "")
    if not category:
        return None
    words, node = _about_a_pod(status)
    evidence = [Evidence(node, None, printable(words))]
    summary = _first_sentence(words)
    retry = status.reason != "OOMKilled"
    found = advised(
        category, summary, node=node, error=status.reason, evidence=evidence, retry=retry
    )
    if _OVER_ITS_OWN_LIMIT.search(words):
        return replace(
            found, advice="Ask for more of what it ran out of, or use less.", retry=False
        )
    if status.reason == "MasterNotFound":
        return _of_late_master(found, words)
    if status.reason == "Preempted":
        return replace(found, advice=f"{found.advice.rstrip('.')}, or with a higher priority.")
    return found


def of_failure(status: JobStatus, nodes: Sequence[NodeEvents]) -> Diagnosis:
    """Return why a failed job failed, where its state does not settle that."""
    signal = signal_of(status.exit_code or 0)
    # A program that a signal ends prints no traceback, so one in its log was survived.
    found = verdict.diagnose(nodes, has_failed=signal is None)
    if has_failed_in_setup(status):
        return _of_setup(status, nodes, found)
    # Had a node been lost, the state would say so.
    if found and found.category == "infrastructure" and found.error is None:
        summary = f"The others lost a peer on {found.node}, whose log stops with no error"
        found = advised(
            "unknown", summary, node=found.node, rank=found.rank, evidence=found.evidence
        )
    if found and not (signal and found.category == "unknown"):
        return found
    return _of_exit_code(status, nodes, found)


def of_unfinished(status: JobStatus, nodes: Sequence[NodeEvents]) -> Diagnosis:
    has_failed = None if status.finished else status.reason == "AttemptFailed"
    if found := verdict.diagnose(nodes, has_failed):
        return found
    if not status.health:
        return no_failure(f"Nothing in the log shows a failure; the job is {status.state}.")
    kinds = {finding.kind for finding in status.health}
    summary = f"The job has not failed, but is unhealthy: {health_in_words(status)}."
    if kinds == {SLOW}:
        advice = (
            "Look for a slow machine, link or storage; `nemo-k8s steps` shows each step's time."
        )
        return replace(no_failure(summary), advice=advice)
    category = "nan" if NAN in kinds else "hang"
    return advised(category, summary, evidence=_last_lines(nodes))


def has_failed_in_setup(status: JobStatus) -> bool:
    return status.reason == "SetupFailed" or "Init container " in status.message


def node_of(pod: str, status: JobStatus) -> str:
    """Return the name by which `nemo-k8s logs` calls the pod's lines."""
    role = _SKYPILOT_NODE.search(pod)
    return role[1] if role else pod.removeprefix(f"{status.cluster}-")


def with_machine(cause: Diagnosis, status: JobStatus) -> Diagnosis:
    """Of pods with one name, the last is the one that failed. A lone node's log names no node."""
    machines = {node.name: node.machine for node in status.nodes}
    if cause.node:
        return replace(cause, machine=machines.get(cause.node))
    if cause.category and len(machines) == 1:
        return replace(cause, machine=status.nodes[-1].machine)
    return cause


def _of_deadline(status: JobStatus) -> Diagnosis:
    """Whether a relaunch gets further depends on its resuming from a checkpoint."""
    found = advised(
        "killed",
        "The job was stopped at its deadline, `activeDeadlineSeconds`",
        error="DeadlineExceeded",
        evidence=[Evidence(None, None, printable(status.message))],
    )
    return replace(found, advice="Raise the deadline, or launch again from the last checkpoint.")


def _of_late_master(found: Diagnosis, words: str) -> Diagnosis:
    """The worker that gave up is not where it began."""
    found = replace(found, node=None)
    if _CANNOT_PULL.search(words):
        return replace(found, advice="Check the image's name and the pull secret.", retry=None)
    return replace(found, advice="Launch again: the master may start sooner this time.")


def _about_a_pod(status: JobStatus) -> tuple[str, str | None]:
    """Return the message from where it names a pod, and that pod's node; else all of it."""
    facts = without_relaunch(status.message)
    if found := ABOUT_A_POD.search(facts):
        return found[0], node_of(found["pod"], status)
    return facts, None


def _first_sentence(words: str) -> str:
    return printable(words.partition(". ")[0])


def _of_exit_code(
    status: JobStatus, nodes: Sequence[NodeEvents], found: Diagnosis | None
) -> Diagnosis:
    """The logs show no cause. With `found`, they may still show a place."""
    if found:
        node = found.node
        evidence = found.evidence
    else:
        node = nodes[0].name if len(nodes) == 1 else None
        evidence = _last_lines(nodes)
    evidence = evidence or (Evidence(None, None, printable(status.message)),)

    code = status.exit_code or 0
    if signal := signal_of(code):
        fault = verdict.fault_of_signal(signal)
        victim = _only_failed_node(status) if node is None else None
        node = node or victim
        summary = f"{who(victim, None)} {fault.what}: {fault.error}"
        return advised(fault.category, summary, node=node, error=fault.error, evidence=evidence)
    what = f"The job exited with code {code}" if code else "The job failed"
    error = f"exit code {code}" if code else status.reason
    if code == _COMMAND_NOT_FOUND:
        summary = f"{what}, as a shell does for a command it cannot find"
        return advised(
            "missing_file", summary, node=node, error=error, evidence=evidence, retry=False
        )
    ends = (verdict.of_complaint(each, reversed(each.attempts[-1].lines)) for each in nodes)
    if not found and (complaint := next(filter(None, ends), None)):
        return complaint
    why = "its log does not show why" if nodes else "it has no log to show why"
    if unread := _of_unread(nodes):
        why = "its log has a traceback that could not be read"
        evidence = unread.evidence
    return advised("unknown", f"{what}, and {why}", node=node, error=error, evidence=evidence)


def _only_failed_node(status: JobStatus) -> str | None:
    """A signal leaves nothing in a log. A pod that is being deleted has failed only from that."""
    failed = [pod for pod in status.pods if pod.phase == "Failed" and not pod.terminating]
    return node_of(failed[0].name, status) if len(failed) == 1 else None


def _of_setup(status: JobStatus, nodes: Sequence[NodeEvents], found: Diagnosis | None) -> Diagnosis:
    if found:
        summary = f"The job's setup failed: {found.error or found.summary}"
        return advised(
            "setup",
            summary,
            node=found.node,
            error=found.error,
            evidence=found.evidence,
            retry=found.retry,
            advice=found.advice if found.retry else None,
        )
    complaints = [
        line.as_evidence(node.name)
        for node in nodes
        for line in node.last_lines
        if _LOOKS_LIKE_AN_ERROR.search(line.text)
    ]
    if not complaints:
        words, _ = _about_a_pod(status)
        return advised("setup", _first_sentence(words), evidence=_last_lines(nodes))
    last = complaints[-1]
    node = last.node if all(each.node == last.node for each in complaints) else None
    summary = f"The job's setup failed: {last.text}"
    return advised("setup", summary, node=node, error=last.text, evidence=complaints[-3:])


def _last_lines(nodes: Sequence[NodeEvents]) -> tuple[Evidence, ...]:
    """Those of the nodes that seem to complain come first."""

    def is_calm(node: NodeEvents) -> bool:
        return not any(_LOOKS_LIKE_AN_ERROR.search(line.text) for line in node.last_lines)

    quoted = sorted(nodes, key=is_calm)[:_NODES_QUOTED]
    return tuple(line.as_evidence(node.name) for node in quoted for line in node.last_lines)
