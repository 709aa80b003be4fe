"""One job."""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterable

from rich.text import Text

from ...kinds import registry
from ...model import ContainerStatus, JobStatus, LogLine, PodStatus, times
from ...streams.colours import without_colours
from . import progress
from .layout import facts, hanging, show, state, table, text

_LOOKS_LIKE_AN_ERROR = re.compile(r"error|exception|traceback|fatal|killed", re.IGNORECASE)
_NODES_SHOWN = 3
_LONGEST_LINE = 500


def status(job: JobStatus) -> None:
    show(state(job))
    cause = [text(job.cause.summary, "bold")] if job.cause else []
    show(text(job.message), *cause, Text(), wrap=True)
    show(*facts({label: value for label, value in _facts(job).items() if value}))
    if job.pods:
        show(Text(), *table(("POD", "PHASE", "CONTAINERS"), map(_pod_row, job.pods)))
    if job.notes:
        show(Text(), *(line for note in job.notes for line in hanging(Text(), note, "yellow")))


def last_lines(log: Iterable[LogLine]) -> None:
    """SkyPilot does not say which node failed, so those that seem to show an error come first."""
    by_node = defaultdict(list)
    for line in log:
        as_last_drawn = without_colours(line.text).rpartition("\r")[2]
        by_node[line.node].append(as_last_drawn[:_LONGEST_LINE])
    nodes = sorted(
        by_node, key=lambda node: not _LOOKS_LIKE_AN_ERROR.search(" ".join(by_node[node]))
    )
    for node in nodes[:_NODES_SHOWN]:
        show(
            Text(),
            text(f"Last lines of {node or 'the log'}:", "dim"),
            *(text(f"  {line}") for line in by_node[node]),
        )
    if len(nodes) > _NODES_SHOWN:
        show(
            Text(),
            text(
                f"`nemo-k8s logs --tail 10` shows the other {len(nodes) - _NODES_SHOWN} nodes too.",
                "dim",
            ),
        )


def _facts(job: JobStatus) -> dict[str, object]:
    now = time.time()
    kind = registry.get(job.kind)
    title = (kind.title if kind.has_job_ids else kind.target)(job.cluster, job.job_id)
    if job.name and job.name != job.cluster:
        title += f" ({job.name})"
    submitted = None
    if job.submitted_at:
        submitted = f"{times.rfc3339(job.submitted_at)} ({times.age(now - job.submitted_at)} ago)"
    return {
        "Job": title,
        "Experiment": job.experiment,
        "Namespace": job.namespace,
        "User": job.user,
        "Submitted": submitted,
        "Ran for": progress.duration(job),
        **progress.parts(job, "{} ago"),
        kind.restarts_are_called: job.restarts,
        "Source": job.source,
    }


def _pod_row(pod: PodStatus) -> list[Text]:
    phase = "Terminating" if pod.terminating else pod.phase
    containers = ", ".join(map(_container, pod.containers))
    return [text(pod.name), text(phase), text(containers or "-")]


def _container(container: ContainerStatus) -> str:
    words = f"{container.name} {container.reason or container.state}"
    return f"{words} ({container.exit_code})" if container.exit_code else words
