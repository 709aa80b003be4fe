"""The source that asks SkyPilot's server about a job on one of its clusters, on any cloud."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...identity import SERVER_SLACK, Match, SeenLifetime, match
from ...model import Emit, Identity, JobStatus, Json, State
from ...model.answers import Absence, Absent, Answer, Facts, Found, Obstacle, Quality, Refused, Unreachable, error_from
from ...model.errors import CannotAskError, TransientError
from ...skyserver.client import RECENT_SECONDS, NoSuchClusterError, Server
from ...skyserver.process import IsLate
from ..protocols import SERVER, Log, answering
from ..query import ListQuery, LogRequest, Query
from . import rows, state
from .cluster import KIND, is_controllers_name
from .logs import server_log
from .logs.server_log import ServerLog
from .rows import Row

NOT_ASKED = Unreachable("not asked, since -n or --context says where the job is", Obstacle.NOT_CONFIGURED)


class ClusterServer:
    name = SERVER
    poll_seconds = 5.0
    best_log = Quality.LOSSY

    @answering
    def read_state(self, query: Query) -> Answer[JobStatus]:
        found = _find_row(query, max_age=0)
        if not isinstance(found, Found):
            return found
        cluster = query.identity.cluster
        row = found.reading
        if row.status in server_log.FAILURES_WITH_A_CODE:
            row = replace(row, exit_codes=server_log.exit_codes(_Job(query.server, cluster, row).fetch))
        return found.giving(_status_of(cluster, row, _unfinished(_table(query.server, cluster, math.inf))))

    @answering
    def open_log(self, query: Query, request: LogRequest) -> Answer[Log]:
        found = _find_row(query, RECENT_SECONDS)
        if not isinstance(found, Found):
            return found
        nodes = found.reading.nodes
        if request.node is not None and request.node >= nodes:
            return Refused(f"the job has {nodes} node(s); --node takes 0 to {nodes - 1}")
        identity = query.identity.filled_from(found.facts.identity or query.identity)
        return found.giving(_CombinedLog(replace(query, identity=identity), found.reading, request), Quality.LOSSY)

    @answering
    def cancel(self, query: Query) -> Answer[JobStatus | None]:
        found = _find_row(query, RECENT_SECONDS)
        if not isinstance(found, Found):
            return found
        if found.facts.cancel_refusal:
            return found.facts.cancel_refusal
        query.server.call("cancel", cluster=query.identity.cluster, job_id=found.reading.job_id)
        return found.giving(None)

    def survivors(self, query: Query) -> Answer[Sequence[str]]:
        return Unreachable("it cannot see a job's processes")

    @answering
    def list_jobs(self, query: ListQuery) -> Answer[Sequence[Found[JobStatus]]]:
        if query.only is None and query.access.names_a_place:
            return NOT_ASKED
        server = query.access.server()
        clusters = server.call("clusters", names=None)
        if query.only is not None:
            labels = {identity.cluster for identity in query.only}
            clusters = [cluster for cluster in clusters if cluster["label"] in labels]
        return Found([job for cluster in clusters for job in _jobs_of(server, cluster, fills_in=bool(query.only))])


@dataclass(frozen=True)
class _Job:
    server: Server
    cluster: str
    row: Row

    def record(self) -> Json:
        records = self.server.call("clusters", names=[self.cluster], max_age=RECENT_SECONDS)
        return next((record for record in records if record["name"] == self.cluster), {})

    def fetch(self, follow: bool, tail: int | None, is_late: IsLate) -> Iterator[bytes]:
        job = {"cluster": self.cluster, "job_id": self.row.job_id, "workspace": self.record().get("workspace")}
        return self.server.stream("logs", is_late, follow=follow, tail=tail, **job)


@dataclass(frozen=True)
class _CombinedLog:
    query: Query
    row: Row
    request: LogRequest

    def read(self, emit: Emit) -> None:
        addresses = self._job().record().get("internal_external_ips")
        log = ServerLog(self._fetch, self.request, emit, nodes=self.row.nodes, addresses=addresses)
        server_log.read_all([log], self.request, emit)

    def _job(self) -> _Job:
        return _Job(self.query.server, self.query.identity.cluster, self.row)

    def _fetch(self, follow: bool, tail: int | None, is_late: IsLate) -> Iterator[bytes]:
        found = _find_row(self.query, RECENT_SECONDS)  # The name may have been launched again meanwhile.
        if not isinstance(found, Found):
            raise error_from(found)
        try:
            yield from self._job().fetch(follow, tail, is_late)
        except NoSuchClusterError as error:
            raise TransientError(f"{error} {self.query.identity.cluster!r}") from None


def _table(server: Server, cluster: str, max_age: float) -> list[Row]:
    table = map(Row.parse, server.call("jobs", cluster=cluster, max_age=max_age))
    return sorted(table, key=lambda row: row.job_id)


def _unfinished(table: Sequence[Row]) -> list[Row]:
    return [row for row in table if not row.ended]


def _status_of(cluster: str, row: Row, unfinished: Sequence[Row]) -> JobStatus:
    notes = () if unfinished else (f"The cluster is still up. {state.how_to_remove(cluster)}",)
    status = rows.status_of(row, unfinished)
    return replace(status, source=SERVER, kind=KIND, cluster=cluster, user=row.username, notes=notes)


def _find_row(query: Query, max_age: float) -> Answer[Row]:
    known = query.identity
    server = query.server
    if known.is_only_a_name and not known.label and query.access.names_a_place:
        return NOT_ASKED
    try:
        table = _table(server, known.cluster, max_age)
    except NoSuchClusterError as error:
        return _absent(query, f"{error} {known.cluster!r}")
    if known.is_only_a_name and known.label:
        labels = [record["label"] for record in server.call("clusters", names=[known.cluster], max_age=RECENT_SECONDS)]
        if known.label not in labels:
            return Absent(f"{server} has a cluster {known.cluster!r}, but not with these pods")
    found = rows.pick(table, query, server.clock_ahead, SERVER_SLACK)
    place = f"cluster {known.cluster!r} on {server}"
    if found is None and known.is_only_a_name:
        return Absent(f"{place} has no such job; `sky queue -u` shows its jobs", Absence.NAME_TAKEN)
    if found is None:
        return _absent(query, f"{place} is another launch under the same name")
    identity = replace(found.facts.identity or known, endpoint=server.address)
    return replace(found, facts=replace(found.facts, identity=identity))


def _absent(query: Query, message: str) -> Absent:
    """A server that took the cluster down remembers that. One that lost its state, or is another, does not."""
    known = query.identity
    if known.submitted_at or known.launched_before:
        with contextlib.suppress(CannotAskError):
            for start, end in query.server.call("lifetimes", cluster=known.cluster):
                if end and match(known, SeenLifetime(start=start, end=end)) is Match.SAME:
                    return Absent(f"{query.server} has taken down or stopped cluster {known.cluster!r}", Absence.GONE)
    return Absent(f"{message}; check `sky api info`")


def _jobs_of(server: Server, cluster: Json, fills_in: bool) -> list[Found[JobStatus]]:
    """A cluster with no job to show has one entry, unless its pods have given it one."""
    name = cluster["name"]
    if cluster["status"] == "STOPPED" or is_controllers_name(name):
        return []
    facts = Facts(Identity(kind=KIND, cluster=cluster["label"] or name))
    stand_in = JobStatus(state=State.STARTING, source=SERVER, kind=KIND, cluster=name, user=cluster["user"])
    try:
        table = _table(server, name, max_age=0)
        stand_in = replace(stand_in, reason="NoJobYet", message="The cluster is up, and has no job yet.")
    except CannotAskError as error:
        table = []
        stand_in = replace(stand_in, state=State.UNKNOWN, reason="CannotAsk", message=str(error))
    if not table:
        return [] if fills_in else [Found(stand_in, Quality.INFERRED, facts)]
    unfinished = _unfinished(table)
    return [Found(_status_of(name, row, unfinished), facts=facts) for row in table]
