"""A job's state, from its row and its pods. No I/O."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...kube import pods
from ...kube.pods import Finding
from ...model import GONE, JobStatus, Json, State
from ..base import KUBERNETES, MANAGED, SKYPILOT
from . import rows as job_rows
from .cluster import Cluster, container_of, runs_skypilot
from .rows import Row

_SAME_CLUSTER_SKEW = 30.0
_DEATH_REPORT_SECONDS = 10.0
_RELAUNCH = "Cancel the job, then launch it again."


@dataclass(frozen=True)
class Table:
    """What the probe read. `rows` is None where there is no table, and `problem` says why it could not be read."""

    rows: Sequence[Row] | None = None
    dead_drivers: Sequence[int] = ()
    oom_kills: int = 0
    now: float | None = None
    problem: str | None = None

    @classmethod
    def parse(cls, message: Json) -> Table:
        if "error" in message:
            return cls(problem=f"the job table cannot be read ({message['error']})")
        found = None if message["rows"] is None else [Row.parse(row) for row in message["rows"]]
        return cls(found, message["dead_drivers"], message["oom_kills"], message["now"])


def _deaths(cluster: Cluster, by: float = math.inf) -> list[Finding]:
    """Return how the pods have ended, the likeliest cause of the others first."""
    in_time = [pod for pod in cluster.members if (pods.died_at(pod, container_of(pod)) or 0) <= by]
    found = filter(None, (pods.death(pod, container_of(pod)) for pod in in_time))
    rank = {"ContainerFailed": 1, pods.DELETED: 2, "Completed": 3}
    return sorted(found, key=lambda each: (rank.get(each.reason or "", 0), each.exit_code == job_rows.KILLED))


def from_row(cluster: Cluster, table: Table, row: Row) -> JobStatus:
    """The row is the truth, but it stays at RUNNING for minutes after its driver or a worker has died."""
    status, loss = job_rows.status_of(row, table.rows or ()), _loss(cluster, row)
    if not row.ended and loss:
        status = _overruled(status, loss)
    elif not row.ended and row.job_id in table.dead_drivers:
        message = f"SkyPilot's driver for the job has died in pod {pods.name(cluster.members[0])}. {_RELAUNCH}"
        status = _overruled(status, Finding(State.FAILED, "DriverDied", message))
    elif status.state is State.FAILED and loss and cluster.managed_id is not None:
        status = _overruled(status, loss)  # The other ranks fail when one is lost, and that is recovered from.
    elif status.state is State.FAILED:
        status = _with_cause(status, cluster, table)
    notes = [
        f"The node of pod {pods.name(pod)} is not responding." for pod in cluster.members if pods.node_is_silent(pod)
    ]
    if row.submitted_at is None:
        notes.append("The job table has no submission time, so only the job's id and name identify it.")
    busy = [each for each in table.rows or () if not each.ended and each.job_id not in table.dead_drivers]
    busy = [each for each in busy if not (status.finished and each is row)]
    return _placed(replace(status, notes=tuple(notes)), cluster, idle=not busy)


def from_pods(cluster: Cluster, table: Table) -> JobStatus:
    """Infer the state from pod phase and container status."""
    ended, wait = _deaths(cluster), pods.foremost_wait(cluster.members, container_of)
    head_ended = pods.death(cluster.head, container_of(cluster.head)) if cluster.head else None
    if cluster.head is None or (ended and ended[0].reason == pods.DELETED and head_ended):
        # That is also what an autodown after a success looks like.
        finding = Finding(State.UNKNOWN, GONE, "The head pod is deleted: gone, outcome not seen.")
        if ended and ended[0].reason not in (pods.DELETED, "Completed"):
            finding = ended[0]
    elif ended and (ended[0].state is State.FAILED or len(ended) == len(cluster.members)):
        finding = ended[0]
    elif wait:
        finding = wait
    elif pods.node_is_silent(cluster.head):
        message = (
            f"The node of pod {pods.name(cluster.head)} is not responding. Kubernetes evicts the pod if it stays away."
        )
        finding = Finding(State.UNKNOWN, "NodeNotReady", message)
    elif table.rows is not None:
        finding = Finding(State.STARTING, "NoJobYet", "The cluster is up, and the job has not been submitted yet.")
    elif runs_skypilot(cluster.head) and not table.problem:
        setting_up = Finding(State.STARTING, "Provisioning", "The pods are up, and SkyPilot is still setting them up.")
        finding = _restart(cluster.head) or setting_up
    else:
        finding = Finding(State.RUNNING, "PodsRunning", "The pods are running; the job in them may have ended.")
    idle = finding.state.is_terminal or finding.reason == GONE or table.rows == []
    return _placed(_overruled(JobStatus(state=finding.state), finding), cluster, idle)


def as_managed(attempt: JobStatus, job_id: int, last_task: bool) -> JobStatus:
    """Turn one attempt's state into the managed job's. The controller may recover it, or run a next task."""
    status = replace(attempt, kind=MANAGED, job_id=job_id, idle_gpus=0)
    if not attempt.finished or (attempt.state is State.SUCCEEDED and last_task):
        return status
    if attempt.confirmed and attempt.reason in (None, "NonZeroExit", "SetupFailed", "Cancelled"):
        return replace(status, confirmed=False)
    message = f"{attempt.message.partition('. ')[0].rstrip('.')}. SkyPilot's controller may recover the job."
    return replace(status, state=State.UNKNOWN, confirmed=False, reason="AttemptLost", message=message, exit_code=None)


def _loss(cluster: Cluster, row: Row) -> Finding | None:
    """Return the death that the job cannot survive, if there is one."""
    assert cluster.head
    latest = (row.start_at if (row.start_at or 0) > 0 else None) or math.inf
    alive = [pod for pod in cluster.members if not pods.death(pod, container_of(pod))]
    original = [pod for pod in alive if pods.created(pod) <= latest + _SAME_CLUSTER_SKEW]
    if cluster.head in alive and len(original) >= row.nodes:
        return None
    if dead := _deaths(cluster):
        return replace(dead[0], state=State.FAILED)
    names = {pods.name(pod) for pod in original}
    missing = [name for rank in range(1, row.nodes) if (name := f"{cluster.label}-worker{rank}") not in names]
    who = f"Pod {', '.join(missing)} is" if len(missing) == row.nodes - len(original) else "A worker pod is"
    return Finding(State.FAILED, "WorkerLost", f"{who} gone. {_RELAUNCH}")


def _with_cause(status: JobStatus, cluster: Cluster, table: Table) -> JobStatus:
    """When a pod dies, the other ranks fail with codes of their own, and those are all that the row holds."""
    deaths = _deaths(cluster, by=(status.ended_at or math.inf) + _DEATH_REPORT_SECONDS)
    if deaths and deaths[0].reason not in (pods.DELETED, "Completed"):
        return replace(status, reason=deaths[0].reason, message=f"{status.message} {deaths[0].message}")
    if status.exit_code not in (job_rows.KILLED, -9):
        return status
    if table.oom_kills:
        why = f"Pod {pods.name(cluster.members[0])} has run out of memory. Ask for more, or use less."
        return replace(status, reason="OOMKilled", message=f"{status.message} {why}")
    return replace(status, reason="Killed", message=f"{status.message} It was killed, often for lack of memory.")


def _restart(head: Json) -> Finding | None:
    """A new container has none of the old one's files, and nothing sets SkyPilot up in it."""
    ended = pods.container_status(head, container_of(head)).get("lastState", {}).get("terminated")
    if not ended:
        return None
    reason = "OOMKilled" if ended.get("reason") == "OOMKilled" else "ContainerFailed"
    what = f"Pod {pods.name(head)} restarted ({ended.get('reason')}), and lost its jobs"
    return pods.advised(State.FAILED, reason, what, None, ended.get("exitCode"))


def _overruled(status: JobStatus, finding: Finding) -> JobStatus:
    return replace(status, confirmed=False, **vars(finding))


def _placed(status: JobStatus, cluster: Cluster, idle: bool) -> JobStatus:
    """Add where the job runs, and what its pods still hold."""
    members = tuple(map(pods.summary, cluster.members))
    left = [pod for pod in members if not pod.terminating]
    gpus = sum(pod.gpus for pod in left if pod.phase == "Running") if idle else 0
    notes = status.notes
    if idle and left and (status.finished or gpus) and cluster.managed_id is None:
        what = f"Pod {left[0].name} is" if len(left) == 1 else f"{len(left)} pods are"
        holding = f", holding {gpus} idle GPU{'s' * (gpus > 1)}" if gpus else ""
        notes += (f"{what} still there{holding}. To remove the cluster: sky down {shlex.quote(cluster.name)}",)
    status = replace(status, cluster=cluster.name, namespace=cluster.namespace, user=cluster.user)
    return replace(status, source=KUBERNETES, kind=SKYPILOT, pods=members, idle_gpus=gpus, notes=notes)
