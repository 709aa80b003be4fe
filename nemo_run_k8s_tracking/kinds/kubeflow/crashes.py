"""The runs of a job's containers that failed, and which of them is the cause. No I/O.

A condition holds no exit code, and the operator may delete the pods that do. So crashes are values
that can be noted while the pods exist, and weighed after they have gone.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...kube import pods
from ...kube.pods import Finding
from ...model import Json, State, times
from .operators import Operator

_STOPPED_FROM_OUTSIDE = (137, 143)
# A restart counts against the limit when it begins, which is up to five minutes after the crash.
_RECENT_SECONDS = 360


@dataclass(frozen=True)
class Crash:
    pod: str
    finding: Finding
    at: float | None
    restarts: int = 0
    is_final: bool = False  # The pod will not run again.


def exited(pod: str, code: int, reason: str | None = None) -> Finding:
    if reason == "OOMKilled":
        return pods.advised(State.FAILED, reason, f"Pod {pod} ran out of memory", None, code)
    return Finding(State.FAILED, "ContainerFailed", f"Pod {pod} exited with code {code}.", code)


def of_pod(operator: Operator, pod: Json) -> Crash | None:
    """Return the pod's latest failure that its deletion did not cause."""
    name = pods.name(pod)
    container = operator.container_of(pod)
    status = pods.container_status(pod, container)
    restarts = status.get("restartCount", 0)
    death = pods.death(pod, container)
    if death and death.state is State.FAILED and death.reason != pods.DELETED:
        return Crash(name, death, pods.died_at(pod, container), restarts, is_final=True)
    for state in ["lastState"] if pods.terminating(pod) else ["state", "lastState"]:
        ended = status.get(state, {}).get("terminated") or {}
        if ended.get("exitCode") and ended.get("reason") != "ContainerStatusUnknown":
            finding = exited(name, ended["exitCode"], ended.get("reason"))
            return Crash(name, finding, times.unix(ended.get("finishedAt")), restarts)
    return None


def of_pods(operator: Operator, members: Iterable[Json]) -> list[Crash]:
    return [crash for pod in members if (crash := of_pod(operator, pod))]


def recent(crashes: Sequence[Crash], moment: float | None = None) -> tuple[Crash, ...]:
    """Return each once, but for those that the job had got over by then, or by the last crash."""
    moment = moment or max((crash.at or 0 for crash in crashes), default=0)
    kept = (each for each in crashes if (each.at or math.inf) >= moment - _RECENT_SECONDS)
    return tuple(dict.fromkeys(kept))


def cause(crashes: Sequence[Crash]) -> Crash | None:
    """Return the latest crash of the pod that is likeliest to have brought down the others."""

    def as_a_suspect(crash: Crash) -> tuple[bool, bool, bool, float]:
        """A pod that was OOMKilled or evicted comes before any that only exited."""
        only_exited = crash.finding.reason == "ContainerFailed"
        stopped = only_exited and crash.finding.exit_code in _STOPPED_FROM_OUTSIDE
        return only_exited, stopped, not crash.is_final, crash.at or math.inf

    if not crashes:
        return None
    first = min(crashes, key=as_a_suspect)
    own = [crash for crash in crashes if crash.pod == first.pod]
    return max(own, key=lambda crash: (crash.at or 0, crash.restarts))
