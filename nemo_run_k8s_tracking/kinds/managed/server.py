"""The source that asks the server's controller about a managed job."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...identity import Match, SeenManagedJob, match
from ...model import JobStatus, Json
from ...model.answers import Absence, Absent, Answer, Facts, Found, Quality
from ...skyserver.client import RECENT_SECONDS
from ..protocols import SERVER, Log, answering
from ..query import ListQuery, LogRequest, Query
from ..skypilot import rows
from ..skypilot.logs import server_log
from ..skypilot.server import NOT_ASKED
from . import state
from .server_log import TaskFeed
from .state import ControllerView


class ManagedServer:
    name = SERVER
    poll_seconds = 10.0  # The server starts a process for each question.
    best_log = Quality.LOSSY

    @answering
    def read_state(self, query: Query) -> Answer[JobStatus]:
        found = find_tasks(query, max_age=0)
        if not isinstance(found, Found):
            return found
        tasks = found.reading
        task = state.deciding_task(tasks)
        exit_codes = None
        if task["status"] in server_log.FAILURES_WITH_A_CODE:
            exit_codes = server_log.exit_codes(_feeds(query, tasks)[tasks.index(task)])
        return found.giving(state.status_of(tasks, rows.causing_code(exit_codes or "")))

    @answering
    def open_log(self, query: Query, request: LogRequest) -> Answer[Log]:
        found = find_tasks(query, RECENT_SECONDS)
        if not isinstance(found, Found):
            return found
        tasks = found.reading
        feeds = _feeds(query, tasks)
        nodes = max(feed.nodes for feed in feeds)
        if refusal := request.refusal_for(nodes):
            return refusal
        if not any(task.get("start_at") or state.has_ended(task) for task in tasks):
            return Absent(state.status_of(tasks).message, Absence.NOT_YET, facts=found.facts)
        return found.giving(server_log.CombinedLog(feeds, request), Quality.LOSSY)

    @answering
    def cancel(self, query: Query) -> Answer[JobStatus | None]:
        found = find_tasks(query, RECENT_SECONDS)
        if not isinstance(found, Found):
            return found
        task = found.reading[0]
        query.server.call("managed_cancel", job_id=task["job_id"], workspace=task.get("workspace"))
        return found.giving(None)

    @answering
    def survivors(self, query: Query) -> Answer[Sequence[str]]:
        found = find_tasks(query, max_age=0)
        if not isinstance(found, Found):
            return found
        # The controller takes the cluster down before it reports CANCELLED.
        has_ended = all(map(state.has_ended, found.reading))
        return found.giving([] if has_ended else ["its cluster, which SkyPilot is taking down"])

    @answering
    def list_jobs(self, query: ListQuery) -> Answer[Sequence[Found[JobStatus]]]:
        if query.only is None and query.access.names_a_place:
            return NOT_ASKED
        server = query.access.server()
        wanted = None if query.only is None else [identity.job_id for identity in query.only]
        jobs = defaultdict(list)
        for task in server.call("managed", job_ids=wanted, experiment=None):
            jobs[task["job_id"]].append(task)
        listed = [
            Found(state.status_of(tasks), facts=Facts(state.identity_of(job_id)))
            for job_id, tasks in jobs.items()
        ]
        return Found(listed)


def _feeds(query: Query, tasks: Sequence[Json]) -> list[TaskFeed]:
    find = functools.partial(find_tasks, query)
    return [TaskFeed(query.server, find, tasks, index) for index in range(len(tasks))]


def find_tasks(query: Query, max_age: float) -> Found[list[Json]] | Absent:
    known = query.identity
    server = query.server
    asked_together = query.batch.jobs if query.batch else [known]
    job_ids = [job.job_id for job in asked_together if job.kind == known.kind]
    reply = query.shared(
        (server, known.kind, known.experiment),
        lambda: server.call(
            "managed", job_ids=job_ids, experiment=known.experiment, max_age=max_age
        ),
    )
    tasks = state.in_order([task for task in reply if task["job_id"] == known.job_id])
    if not tasks:
        return _absent(query, "no managed job", math.inf)
    first = tasks[0]
    submitted_at = first.get("submitted_at")
    seen = SeenManagedJob(
        name=first.get("job_name"), submitted_at=submitted_at, of_experiment=first["of_experiment"]
    )
    if match(known, seen) is Match.OTHER:
        return _absent(query, "another job under the id", submitted_at or math.inf)
    # Until it has started or ended, its time may be set anew.
    is_settled = first.get("start_at") or first.get("end_at")
    identity = replace(
        known,
        submitted_at=submitted_at if is_settled else None,
        task=first.get("job_name"),
        endpoint=server.address,
    )
    return Found(tasks, facts=Facts(identity, verified=True, hint=ControllerView.of(tasks)))


def _absent(query: Query, what: str, id_reused_at: float) -> Absent:
    is_its_own_server = query.identity.endpoint in (None, query.server.address)
    hint = ControllerView(disowned=True, id_reused_at=id_reused_at) if is_its_own_server else None
    message = f"{query.server} has {what} {query.identity.job_id}; check `sky api info`"
    return Absent(message, facts=Facts(hint=hint))
