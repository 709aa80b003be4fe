"""The source that asks the server about a job on one of its clusters, on any cloud."""

from __future__ import annotations

import contextlib
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace

from ...model import Emit, JobStatus
from ...model.errors import CannotAskError, GoneError, NoSuchJobError, NotConfiguredError, NotFoundError, TransientError
from ..base import SERVER, SKYPILOT, LogRequest, Subject
from ..skypilot import rows
from ..skypilot.rows import Row
from .client import Server, ServerSaysError
from .log import ServerLog
from .recent import Recent

# Only the row's time tells a later launch from ours here, so the margin is less than a launch takes.
_SLACK_SECONDS = 20.0


class ClusterServer:
    name = SERVER
    poll_seconds = 5.0

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._server = Server.at(subject.pin.endpoint)
        self._recent = Recent[Row]()

    def status(self) -> JobStatus:
        row, table = self._row()
        cluster = self._subject.pin.cluster
        idle = all(each.ended for each in table)
        notes = (f"The cluster is still up. To remove it: sky down {shlex.quote(cluster)}",) if idle else ()
        return replace(rows.status_of(row, table), source=SERVER, kind=SKYPILOT, cluster=cluster, notes=notes)

    def watch(self) -> Iterator[JobStatus]:
        return iter(())

    def logs(self, request: LogRequest, emit: Emit) -> None:
        def fetch(follow: bool, is_late: Callable[[float], bool]) -> Iterator[bytes]:
            job = {"cluster": self._subject.pin.cluster, "job_id": self._checked_row().job_id}
            try:
                yield from self._server.stream("logs", is_late, follow=follow, **job)
            except ServerSaysError as error:
                raise TransientError(str(error)) from None

        ServerLog(fetch, self._checked_row().nodes, request, emit).run()

    def cancel(self, keep_log: Callable[[], None]) -> None:
        row = self._checked_row()
        self._subject.refuse_to_guess()
        self._server.call("cancel", cluster=self._subject.pin.cluster, job_id=row.job_id)

    def survivors(self) -> list[str]:
        raise CannotAskError("it cannot see a job's processes")

    def _checked_row(self) -> Row:
        """The name may have been launched again since the last reading, unless that was moments ago."""
        return self._recent.get() or self._row()[0]

    def _row(self) -> tuple[Row, list[Row]]:
        subject, server, pin = self._subject, self._server, self._subject.pin
        by_name = not pin.app_id and pin.submitted_at is None
        if by_name and not pin.label and (subject.where.namespace or subject.where.context):
            raise NotConfiguredError("not asked, since -n or --context says where the job is")
        try:
            table = [Row.parse(each) for each in server.call("jobs", cluster=pin.cluster)]
        except ServerSaysError as error:
            if error.kind == "ClusterDoesNotExist":
                raise self._absent(f"{server} does not know cluster {pin.cluster!r}") from None
            if error.cluster_status == "STOPPED":
                raise self._absent(f"{server} has stopped cluster {pin.cluster!r}") from None
            raise TransientError(str(error)) from None
        row = rows.choose(table, subject, server.clock_ahead, _SLACK_SECONDS)
        if by_name and pin.label and server.call("label", cluster=pin.cluster) != pin.label:
            raise NotFoundError(f"{server} has a cluster {pin.cluster!r}, but not with these pods")
        if row is None:
            place = f"cluster {pin.cluster!r} on {server}"
            if by_name:
                raise NoSuchJobError(f"{place} has no such job; `sky queue -u` shows its jobs")
            raise self._absent(f"{place} is another launch under the same name")
        rows.bind(row, table, subject)
        subject.learn(endpoint=server.address)
        self._recent.keep(row)
        return row, table

    def _absent(self, message: str) -> NotFoundError:
        """A server that took the cluster down remembers that. One that lost its state, or is another, does not."""
        pin = self._subject.pin
        submitted = pin.submitted_at or (pin.launched_after and pin.launched_before)
        if submitted:
            earliest = pin.submitted_at or pin.launched_after or submitted
            with contextlib.suppress(CannotAskError):
                for start, end in self._server.call("lifetimes", cluster=pin.cluster):
                    if end and start - _SLACK_SECONDS <= submitted and earliest <= end + _SLACK_SECONDS:
                        return GoneError(f"{self._server} has taken down or stopped cluster {pin.cluster!r}")
        return NotFoundError(f"{message}; check `sky api info`")
