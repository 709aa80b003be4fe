"""Finding the one cluster that holds the job, and reading its table."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from ...kube import events, pods
from ...kube.api import Api
from ...model import JobStatus, Json
from ...model.errors import (
    AmbiguousTargetError,
    CannotAskError,
    NoSuchJobError,
    NotFoundError,
    TransientError,
    UsageError,
)
from ...streams import retry, scope
from ..base import Subject
from . import remote, resolver, rows, state
from .cluster import Cluster, container_of, is_named, is_named_alike, is_running, name_of
from .rows import Row
from .state import Table

_MEASURED_SKEW = 3.0


@dataclass(frozen=True)
class Sighting:
    cluster: Cluster
    table: Table
    row: Row | None = None
    fault: CannotAskError | None = None  # Why the table could not be asked.

    def status(self, api: Api | None = None) -> JobStatus:
        """With `api`, events are read too where they may explain a wait."""
        if self.row:
            return state.from_row(self.cluster, self.table, self.row)
        status = state.from_pods(self.cluster, self.table)
        return events.explained(api, status, self.cluster.members, container_of) if api else status


def sight(api: Api, cluster: Cluster, request: Json, budget: retry.Budget) -> Sighting:
    """Read the cluster's table, or note why that cannot be done."""
    head = cluster.head
    if head is None or not is_running(head):
        return Sighting(cluster, Table())
    try:
        budget = retry.ONCE if pods.terminating(head) or pods.node_is_silent(head) else budget
        return Sighting(cluster, Table.parse(remote.ask(api, head, {"do": "table", **request}, budget)))
    except remote.NoPythonError:
        return Sighting(cluster, Table())
    except (CannotAskError, NotFoundError) as error:
        fault = error if isinstance(error, CannotAskError) else TransientError(str(error))
        return Sighting(cluster, Table(problem=str(error)), fault=fault)


def look(subject: Subject) -> Sighting:
    """Return the subject's cluster and row as they are now, and bind the subject to them."""
    pin = subject.pin
    if pin.label and pin.uid:
        cluster = pinned_cluster(subject)
        sighting = with_row(subject, sight(subject.api, cluster, {"job_id": pin.job_id}, subject.budget))
        if sighting is None:
            raise NoSuchJobError(_no_such_job(subject, cluster))
    else:
        sighting = _search(subject)
    if sighting.row:
        rows.bind(sighting.row, sighting.table.rows or (), subject)
    return sighting


def pinned_cluster(subject: Subject) -> Cluster:
    pin, namespace = subject.pin, subject.namespace
    cluster = resolver.fetch(subject.api, namespace, pin.label or "", subject.budget)
    if cluster and (
        pin.uid in [pods.uid(pod) for pod in cluster.members] or (not cluster.head and _predates_job(subject, cluster))
    ):
        return cluster
    what = "the pods of that name are a later launch" if cluster else "its pods are no longer"
    raise subject.absent(f"{what} in namespace {namespace!r} of {subject.api}")


def _search(subject: Subject) -> Sighting:
    pin, api, alike = subject.pin, subject.api, set()

    def wanted(pod: Json) -> bool:
        if is_named_alike(pod, pin.cluster) and name_of(pod) != pin.cluster:
            alike.add(name_of(pod))
        return is_named(pod, pin.cluster)

    def examine(cluster: Cluster) -> Sighting | None:
        if cluster.is_controller:
            raise UsageError(f"{cluster.name} is SkyPilot's controller, not a job; ask for managed/ID")
        if not _predates_job(subject, cluster):
            return None
        return with_row(subject, sight(api, cluster, {"job_id": pin.job_id}, subject.budget))

    search = resolver.Search(
        api, subject.namespace, not (subject.where.namespace or pin.namespace), wanted, subject.budget
    )
    others: list[Cluster] = []
    for clusters in search.rounds():
        if len(clusters) > 1 and not pin.app_id and pin.submitted_at is None:
            raise _ambiguous(subject, clusters)
        found = list(filter(None, scope.parallel_map(examine, clusters)))
        if pin.submitted_at is not None:
            found = [each for each in found if each.row] or found
        if len(found) > 1:
            raise _ambiguous(subject, [each.cluster for each in found])
        if found:
            _settle_on(subject, found[0])
            return found[0]
        others += clusters
    if pin.server and search.was_allowed:  # They were here, though no row tied them to the job.
        raise subject.absent(f"its pods are no longer in namespace {subject.namespace!r} of {api}")
    if others:
        raise NoSuchJobError(_no_such_job(subject, others[0]))
    clash = f"names differ in case, dots and underscores, and there is {', '.join(sorted(alike))}" if alike else ""
    raise search.failure(f"cluster {pin.cluster!r}", clash)


def _settle_on(subject: Subject, sighting: Sighting) -> None:
    cluster, pin = sighting.cluster, subject.pin
    pinned_by_time = pin.submitted_at is not None or pin.launched_before is not None
    if cluster.namespace != subject.namespace:
        subject.once.say(f"found {pin.cluster} in namespace {cluster.namespace!r}, not in {subject.namespace!r}")
        if not pinned_by_time:
            subject.doubt = UsageError(
                f"{pin.cluster} is in another namespace; to cancel it, pass -n {cluster.namespace}"
            )
    if not pin.app_id:
        subject.pin = replace(pin, cluster=cluster.name)  # It may have been asked for by its label.
    # A launched job is tied to pods by its row. Without one, they are looked for afresh each time.
    tied = sighting.row or not pinned_by_time
    subject.locate(cluster.namespace, pods.uid(cluster.members[0]) if tied else None, cluster.label if tied else None)


def with_row(subject: Subject, sighting: Sighting) -> Sighting | None:
    """Add the subject's row. Returns None if the table shows that the job is not in this cluster."""
    table = sighting.table
    if table.rows is None:
        return sighting
    # The pod's age has already ruled out a later launch, so the row's time can be allowed a wide margin.
    row = rows.choose(table.rows, subject, subject.api.clock_ahead, rows.CLOCK_SKEW)
    if row is None and (table.rows or subject.pin.app_id):
        return None
    return replace(sighting, row=row)


def _predates_job(subject: Subject, cluster: Cluster) -> bool:
    """A pod created after the job was submitted is not its pod."""
    pin = subject.pin
    submitted = math.inf if pin.launched_before is None else pin.launched_before + subject.api.clock_ahead
    return pods.created(cluster.members[0]) <= (pin.submitted_at or submitted) + _MEASURED_SKEW


def _no_such_job(subject: Subject, cluster: Cluster) -> str:
    pin = subject.pin
    place = f"cluster {cluster.name!r} in namespace {cluster.namespace!r} of {subject.api}"
    if pin.submitted_at is None and not pin.app_id:
        return f"{place} has no job {pin.job_id}; `nemo-k8s ls` shows its jobs"
    return f"{place} is another launch under the same name, and does not hold this job"


def _ambiguous(subject: Subject, clusters: list[Cluster]) -> AmbiguousTargetError:
    choices = [f"{each.label} -n {each.namespace}  (user {each.user or 'unknown'})" for each in clusters]
    return AmbiguousTargetError(f"{len(clusters)} clusters are named {subject.pin.cluster!r}; ask for one of:", choices)
