"""`ls --watch` for a program: each job as it changes, and on stderr what is not known."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ..kinds import registry
from ..model import JobStatus, times
from ..streams import notices
from ..tracking import list_watch
from ..tracking.list_watch import Round
from ..tracking.listing import Listing
from . import output


def report(rounds: Iterable[Round], write: Callable[[Sequence[JobStatus]], None]) -> None:
    output.exit_when_stdout_closes()
    once = notices.Once()
    before = Listing(jobs=(), filtered_out=(), remarks=(), taken_at=0)
    for latest in rounds:
        after = latest.listing
        if latest.problem:
            stale = f"the list is stale, as of {times.rfc3339(after.taken_at)}"
            once.say(f"{stale}; still trying: {latest.problem}", key="stale")
            continue
        if once.forget("stale"):
            notices.say("the list is current again")
        for remark in after.remarks:
            once.say(remark)
        if jobs := list_watch.changed(before, after):
            write(jobs)
        for job in list_watch.vanished(before, after):
            title = registry.get(job.kind).title(job.cluster, job.job_id)
            notices.say(f"{title} is no longer listed; it was last {job.state}")
        before = after
