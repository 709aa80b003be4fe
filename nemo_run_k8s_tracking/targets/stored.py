"""Falling back on the record, for a name that nothing live has."""

from __future__ import annotations

from ..archive import jobs
from ..archive.jobs import Entry
from ..kinds import registry
from ..kinds.query import Access, Query
from ..model import Identity, times
from ..model.answers import Refused
from ..model.errors import AmbiguousTargetError
from ..streams import notices
from ..tracking.tracker import Tracker


def with_the_name_of(identity: Identity, access: Access) -> list[Entry]:
    """Return the stored jobs that were called so, by name or else by label, the newest first."""
    entries = jobs.named(identity) or [
        each for each in jobs.everything() if each.identity.label == identity.cluster
    ]
    return [
        entry
        for entry in entries
        if identity.job_id in (None, entry.identity.job_id)
        and access.namespace in (None, entry.identity.namespace)
        and access.context in (None, entry.identity.context)
    ]


def newest(entries: list[Entry], name: str, access: Access) -> Tracker:
    """Return the tracker of the newest, unless they are in several places."""
    places: dict[object, str] = {}
    for entry in entries:
        pin = entry.identity
        if pin.server:
            choice = f"{entry.job.folder}  (namespace {pin.namespace}, {pin.server})"
            places.setdefault((pin.server, pin.namespace, pin.label), choice)
    if len(places) > 1:
        message = f"the record has jobs named {name!r} in several places; ask for one of:"
        raise AmbiguousTargetError(message, places.values())

    job = entries[0].job
    pin = entries[0].identity
    title = registry.get(pin.kind).title(pin.cluster, pin.job_id)
    place = (
        f"namespace {pin.namespace!r} of context {pin.context!r}" if pin.server else pin.endpoint
    )
    refusal = (
        None if job.end() else Refused(f"{title} is in {place}; to cancel it, ask for {job.folder}")
    )
    submitted = times.rfc3339(pin.submitted_at or pin.launched_before or 0)
    notices.say(f"found no {name} now; using the record of {title}, submitted {submitted}")
    return Tracker(Query(pin, access), job, refusal)
