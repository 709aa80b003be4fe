"""Finding the pods of a managed job's current attempt. They are a SkyPilot cluster with one job."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from ...identity import Match, SeenAttempt, match
from ...kube import pods
from ...model import Identity, Json
from ...model.answers import Absent, Answer, Facts, Found, Obstacle, Refused, Unreachable
from ..query import Query
from ..skypilot import cluster as clusters
from ..skypilot import search, snapshot
from ..skypilot.cluster import Cluster
from ..skypilot.snapshot import Snapshot
from .state import ControllerView

LONGEST_TIME_BETWEEN_ATTEMPTS = 600.0


def view_of(query: Query) -> ControllerView:
    return query.hint if isinstance(query.hint, ControllerView) else ControllerView()


def find(query: Query, for_log: bool = False) -> Answer[Snapshot]:
    """Its facts are the managed job's. The attempt's own would bind the job to this attempt."""
    known = query.identity

    def wanted(pod: Json) -> bool:
        seen = SeenAttempt(
            job_id=clusters.managed_id_of(pod),
            task=pods.annotations_of(pod).get("skypilot-managed-job-name"),
            created_at=pods.created(pod),
            id_reused_at=view_of(query).id_reused_at,
        )
        return match(known, seen) is not Match.OTHER

    searching = search.Search(query, wanted)
    found = next((each for each in searching.rounds() if each), None)
    if not found:
        return searching.miss(f"managed job {known.job_id}")
    # The pods of one task may still be going when those of the next have come.
    found = [each for each in found if not pods.terminating(each.members[0])] or found
    if len(found) > 1:
        message = f"{len(found)} clusters run a managed job {known.job_id}; ask for one of:"
        return Refused(message, search.choices(found))
    cluster = found[0]
    examined = snapshot.examine(query_for(query, cluster), cluster, for_log)
    assert examined  # With no job id asked for, any table will do.
    elsewhere = f"found the job in namespace {cluster.namespace!r}, not in {query.namespace!r}"
    remarks = () if cluster.namespace == query.namespace else (elsewhere,)
    return Found(examined.reading, facts=Facts(query.seen_in(cluster.namespace)), remarks=remarks)


def has_earlier_log(query: Query, seen: Snapshot | None) -> bool:
    """Whether a task or an attempt has run before the one that was seen, if any was."""
    started_at = view_of(query).started_at
    if seen is None:
        return started_at < math.inf
    return bool(seen.table.has_earlier_tasks) or started_at < pods.created(seen.cluster.members[0])


def query_for(query: Query, cluster: Cluster, seen: Snapshot | None = None) -> Query:
    """Return the query for the attempt, as for any job on that cluster."""
    row = seen.row if seen else None
    identity = Identity(
        kind=clusters.KIND,
        cluster=cluster.name,
        job_id=row.job_id if row else None,
        submitted_at=row.submitted_at if row else None,
        context=query.api.context.name,
        namespace=cluster.namespace,
        label=cluster.label,
        uid=pods.uid(cluster.members[0]),
    )
    return replace(query, identity=identity, verified=False, hint=None)


def without_pods(query: Query, miss: Absent) -> Absent | Unreachable:
    """Having no pods is normal for a managed job, unless no controller will make new ones."""
    if view_of(query).disowned:
        return query.absent(miss.message) if query.identity.server else miss
    # With no server to come back and tell, a wait would never end.
    is_overdue = time.monotonic() - query.found_at > LONGEST_TIME_BETWEEN_ATTEMPTS
    is_hopeless = is_overdue and not query.server.is_configured
    message = f"{miss.message}. It may be between two attempts, which only the server knows"
    return Unreachable(message, Obstacle.LASTING if is_hopeless else Obstacle.TRANSIENT)
