"""Every SkyPilot job in a namespace."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ...kube.api import Api
from ...model import JobStatus, Json, State
from ...streams import retry, scope
from . import resolver, state
from .cluster import Cluster, label_of, runs_skypilot
from .sighting import sight


def list_jobs(api: Api, namespace: str | None) -> list[JobStatus]:
    members = defaultdict(list)
    for pod in resolver.labelled_pods(api, namespace, retry.PLAIN):
        members[pod["metadata"]["namespace"], label_of(pod)].append(_slim(pod))
    clusters = [Cluster.of(each) for each in members.values()]
    return [job for jobs in scope.parallel_map(lambda cluster: _jobs_of(api, cluster), clusters) for job in jobs]


def _slim(pod: Json) -> Json:
    """Drop what no rule reads; the start script alone is 60 KB."""
    marker = ["skypilot-runtime"] if runs_skypilot(pod) else []
    kept = ("name", "resources", "restartPolicy", "restartPolicyRules")
    containers = [
        {"args": marker, **{key: each[key] for key in kept if key in each}} for each in pod["spec"]["containers"]
    ]
    metadata = {**pod["metadata"], "managedFields": None}
    metadata["annotations"] = {
        key: value for key, value in (metadata.get("annotations") or {}).items() if key.startswith("skypilot")
    }
    return {**pod, "metadata": metadata, "spec": {**pod["spec"], "containers": containers, "volumes": None}}


def _jobs_of(api: Api, cluster: Cluster) -> list[JobStatus]:
    sighting = sight(api, cluster, {"everything": True}, retry.ONCE)
    table = sighting.table
    if cluster.is_controller:  # Its table says SUCCEEDED as soon as a job is handed over.
        status = replace(sighting, table=replace(table, rows=None, problem="controller")).status()
        message = "SkyPilot's controller, not a job."
        return [replace(status, reason="Controller", message=message) if status.state is State.RUNNING else status]
    jobs = [replace(sighting, row=row).status() for row in table.rows or ()]
    if not jobs:
        status = sighting.status()
        jobs = [replace(status, notes=(*status.notes, table.problem)) if table.problem else status]
    if cluster.managed_id is not None:
        return [state.as_managed(jobs[-1], cluster.managed_id, last_task=False)]
    return jobs
