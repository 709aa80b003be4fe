"""What tells one job from every other."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Pin:
    """What tells one job from every other. Fields fill in as the job is found, and then never change."""

    kind: str
    cluster: str
    job_id: int | None = None
    submitted_at: float | None = None
    # What NeMo Run knows. The task and the two times stand in for `submitted_at` until that is seen.
    app_id: str | None = None
    experiment: str | None = None
    folder: str | None = None  # The experiment's, since two titles can share an id.
    task: str | None = None
    launched_after: float | None = None
    launched_before: float | None = None
    endpoint: str | None = None
    # Where it runs. `server` is the Kubernetes API's address, and `uid` the head pod's or the resource's.
    server: str | None = None
    context: str | None = None
    namespace: str | None = None
    label: str | None = None
    uid: str | None = None
