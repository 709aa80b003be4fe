"""What an operator's events say of a job. They outlive it and its pods, by an hour as a rule.

The reasons and the wording are those of Training Operator 1.9 and Trainer 2.1.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from ...kube.api import Api
from ...kube.events import matching
from ...model import Identity, Json, times
from .crashes import Crash, exited

_ENDS = {"PyTorchJobSucceeded": "Succeeded", "PyTorchJobFailed": "Failed"}
_REFUSALS = ("FailedCreatePod", "TrainJobResourcesCreationFailed")
_EXITS = (
    re.compile(r"Pod: [^.\s]+\.(?P<pod>\S+) exited with code (?P<code>\d+)"),
    re.compile(r"Error pod (?P<pod>\S+) container pytorch exitCode: (?P<code>\d+)"),
)


def fetch(api: Api, job: Identity) -> list[Json]:
    """Return the job's events, the oldest first; none if they cannot be read."""
    events = matching(api, job.namespace, f"involvedObject.uid={job.uid}")
    return sorted(events, key=lambda event: event.get("lastTimestamp") or "")


def end(events: Sequence[Json]) -> Json | None:
    """Return the condition that the operator gave the job, or was about to."""
    for event in events:
        if kind := _ENDS.get(event.get("reason", "")):
            return {
                "type": kind,
                "status": "True",
                "reason": event["reason"],
                "message": event.get("message"),
                "lastTransitionTime": event.get("firstTimestamp"),
            }
    return None


def crashes(events: Sequence[Json]) -> list[Crash]:
    found = []
    for event in events:
        for pattern in _EXITS:
            match = pattern.match(event.get("message") or "")
            if match and (code := int(match["code"])):
                finding = exited(match["pod"], code, event.get("reason"))
                # An event that is repeated is one object with two times.
                stamps = event.get("firstTimestamp"), event.get("lastTimestamp")
                found += [Crash(match["pod"], finding, times.unix(stamp)) for stamp in stamps]
    return found


def refusal(events: Sequence[Json]) -> Json | None:
    """Return the latest failure to make the job's pods."""
    for event in reversed(events):
        # An operator whose cache lags tries to make a pod twice.
        if event.get("reason") in _REFUSALS and "already exists" not in event.get("message", ""):
            return event
    return None
