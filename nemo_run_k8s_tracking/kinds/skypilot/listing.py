"""Every job in SkyPilot's pods, but for the attempts of managed jobs."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

from ...kube.api import Api
from ...model import Identity, JobStatus, Json, State
from ...model.answers import Facts, Found, Quality
from ...streams import retry, scope
from .. import launches
from . import search, snapshot
from .cluster import KIND, Cluster, label_of, runs_skypilot
from .snapshot import Snapshot
from .state import Table

_READ_OF_CONTAINERS = ("name", "resources", "restartPolicy", "restartPolicyRules")


def list_jobs(api: Api, namespace: str | None) -> list[Found[JobStatus]]:
    members = defaultdict(list)
    for pod in search.labelled_pods(api, namespace, retry.PLAIN):
        members[pod["metadata"]["namespace"], label_of(pod)].append(_slim(pod))
    clusters = [Cluster.of(pods) for pods in members.values()]
    unmanaged = [cluster for cluster in clusters if cluster.managed_id is None]
    return [
        job
        for jobs in scope.parallel_map(lambda cluster: jobs_of(api, cluster), unmanaged)
        for job in jobs
    ]


def jobs_of(api: Api, cluster: Cluster) -> list[Found[JobStatus]]:
    """A cluster whose table is empty or cannot be read still has one entry."""
    if cluster.is_controller:
        return [Found(_controller(cluster))]
    seen = snapshot.read_table(api, cluster, retry.ONCE, "history.read")
    if seen.table.rows:
        executors = dict(seen.table.executors)
        statuses = [replace(seen, row=row).status() for row in seen.table.rows]
        return [Found(_with_launch(job, executors.get(job.job_id or 0))) for job in statuses]
    status = seen.status()
    if not seen.table.problem:
        return [Found(status)]
    identity = Identity(kind=KIND, cluster=cluster.label)
    return [
        Found(
            replace(status, notes=(*status.notes, seen.table.problem)),
            Quality.INFERRED,
            Facts(identity),
        )
    ]


def _with_launch(job: JobStatus, executor_yaml: str | None) -> JobStatus:
    if not executor_yaml:
        return job
    identity = Identity(kind=KIND, cluster=job.cluster)
    return launches.named(job, launches.from_executor(identity, job.name, executor_yaml))


def _controller(cluster: Cluster) -> JobStatus:
    """Its table says SUCCEEDED as soon as a job is handed over, so that is not read."""
    status = Snapshot(cluster, Table(problem="it is a controller's")).status()
    if status.state is not State.RUNNING:
        return status
    return replace(status, reason="Controller", message="SkyPilot's controller, not a job.")


def _slim(pod: Json) -> Json:
    """Drop what no rule reads; the start script alone is 60 KB."""
    marker = ["skypilot-runtime"] if runs_skypilot(pod) else []
    containers = [
        {"args": marker, **{key: container[key] for key in _READ_OF_CONTAINERS if key in container}}
        for container in pod["spec"]["containers"]
    ]
    annotations = pod["metadata"].get("annotations") or {}
    metadata = {
        **pod["metadata"],
        "managedFields": None,
        "annotations": {
            key: value for key, value in annotations.items() if key.startswith("skypilot")
        },
    }
    return {
        **pod,
        "metadata": metadata,
        "spec": {**pod["spec"], "containers": containers, "volumes": None},
    }
