"""A small controller that plays Kubeflow's operators in one namespace. The pods are real.

For a PyTorchJob it acts as Training Operator 1.9 does: the same pods, Services, variables,
conditions and events, and its steps in the same order. It lacks the Workers' init container, gang
scheduling, suspension and the restart policy ExitCode.

For a TrainJob it acts as Trainer 2.1 does, but makes the Job itself, with no JobSet between. Its
one runtime is `torch-distributed`. Like Trainer, it does not look whether a job is being deleted.
"""

from __future__ import annotations

import contextlib
import copy
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

from kubernetes import config, dynamic
from kubernetes.dynamic.exceptions import (
    ConflictError,
    ForbiddenError,
    NotFoundError,
)

from ..cluster import Json, Namespace

PORT = 23456
RUNTIME = "torch-distributed"
_JOB_NAME = "training.kubeflow.org/job-name"
_REPLICA_TYPE = "training.kubeflow.org/replica-type"
_REPLICA_INDEX = "training.kubeflow.org/replica-index"


class Operators:
    def __init__(self, ns: Namespace) -> None:
        self.pods_seen: set[str] = set()  # their UIDs
        self._namespace = ns.name
        self._client = dynamic.DynamicClient(
            config.new_client_from_config(str(ns.kubeconfig)),
            cache_file=str(ns.folder / "discovery.json"),
        )
        self._told: set[tuple[str, str]] = set()
        self._stop = threading.Event()
        self._pool = ThreadPoolExecutor(1)

    def __enter__(self) -> Operators:
        self._running = self._pool.submit(self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown()
        self._running.result()

    def _run(self) -> None:
        while not self._stop.wait(0.25):
            pods = self._list("/api/v1", "pods")
            self.pods_seen |= {pod["metadata"]["uid"] for pod in pods}
            with contextlib.suppress(NotFoundError, ConflictError):  # The next round sees why.
                for job in self._list("/apis/kubeflow.org/v1", "pytorchjobs"):
                    self._reconcile_pytorchjob(job, [pod for pod in pods if _owns(job, pod)])
                for job in self._list("/apis/trainer.kubeflow.org/v1alpha1", "trainjobs"):
                    self._reconcile_trainjob(job)

    def _reconcile_pytorchjob(self, job: Json, pods: list[Json]) -> None:
        if job["metadata"].get("deletionTimestamp"):
            return
        policy = job["spec"].get("runPolicy", {})
        if _has(job, "Succeeded") or _has(job, "Failed"):
            phases = {"All": ("Pending", "Running", "Succeeded", "Failed")}
            phases["Running"] = ("Pending", "Running")
            doomed = phases.get(policy.get("cleanPodPolicy"), ())
            self._clean_up(job, [pod for pod in pods if pod["status"]["phase"] in doomed])
            return
        self._tell_exits(job, pods)
        running = [pod for pod in pods if pod["status"]["phase"] == "Running"]
        restarts = sum(each["restartCount"] for pod in running for each in _statuses(pod))
        if "backoffLimit" in policy and restarts >= max(policy["backoffLimit"], 1):
            # Whatever cleanPodPolicy says, and before the condition is written.
            self._clean_up(job, pods)
            why = "has failed because it has reached the specified backoff limit"
            self._end(job, "Failed", f"Job {_name(job)} {why}")
            return
        self._make_pods(job, pods)
        self._update_conditions(job, pods)

    def _make_pods(self, job: Json, pods: list[Json]) -> None:
        for role, replicas in job["spec"]["pytorchReplicaSpecs"].items():
            for index in range(replicas["replicas"]):
                pod = _pytorch_pod(job, role, index)
                if _name(pod) in map(_name, pods):
                    continue
                try:
                    self._create(pod)
                except ForbiddenError as error:
                    self._tell(
                        job, "Warning", "FailedCreatePod", f"Error creating: {error.summary()}"
                    )
                    continue
                with contextlib.suppress(ConflictError):
                    self._create(_service(job, pod))

    def _update_conditions(self, job: Json, pods: list[Json]) -> None:
        phases = {_name(pod): pod["status"]["phase"] for pod in pods}
        master = phases.get(f"{_name(job)}-master-0")
        failed = [pod for pod in pods if pod["status"]["phase"] == "Failed"]
        subject = f"PyTorchJob {_name(job)}"
        if master == "Succeeded":
            self._end(job, "Succeeded", f"{subject} is successfully completed.")
        elif failed and failed[0]["spec"]["restartPolicy"] == "Never":
            role = failed[0]["metadata"]["labels"][_REPLICA_TYPE].title()
            self._end(job, "Failed", f"{subject} is failed because 1 {role} replica(s) failed.")
        elif master == "Running" and not _has(job, "Running"):
            self._set_condition(job, "Running", "PyTorchJobRunning", f"{subject} is running.")

    def _tell_exits(self, job: Json, pods: list[Json]) -> None:
        for pod in pods:
            for status in _statuses(pod):
                if ended := status["state"].get("terminated"):
                    name = f"{self._namespace}.{_name(pod)}"
                    message = f"Pod: {name} exited with code {ended['exitCode']}"
                    self._tell(job, "Normal", "ExitedWithCode", message)

    def _end(self, job: Json, kind: str, message: str) -> None:
        self._tell(job, "Normal", f"PyTorchJob{kind}", message)
        self._set_condition(job, kind, f"PyTorchJob{kind}", message)
        if job["spec"].get("runPolicy", {}).get("ttlSecondsAfterFinished") == 0:
            # Its own write wakes the real operator, which is quicker than any reader.
            self._client.request("DELETE", self._path_of(job))

    def _clean_up(self, job: Json, pods: list[Json]) -> None:
        for pod in pods:
            self._client.request("DELETE", self._path_of(pod))
        if job["spec"].get("runPolicy", {}).get("ttlSecondsAfterFinished") == 0:
            self._client.request("DELETE", self._path_of(job))

    def _reconcile_trainjob(self, job: Json) -> None:
        runtime = job["spec"]["runtimeRef"]["name"]
        if runtime != RUNTIME:
            message = (
                "TrainJob resources reconciliation failed: not found ClusterTrainingRuntime "
                "specified in TrainJob: ClusterTrainingRuntime.trainer.kubeflow.org "
                f'"{runtime}" not found'
            )
            self._tell(job, "Warning", "TrainJobResourcesCreationFailed", message)
            return
        owned = [each for each in self._list("/apis/batch/v1", "jobs") if _owns(job, each)]
        if all(each["metadata"].get("deletionTimestamp") for each in owned):
            self._create(_batch_job(job, len(owned)))
            return
        for kind, reason in (("Complete", "AllJobsCompleted"), ("Failed", "FailedJobs")):
            if _has(owned[0], kind) and not _has(job, kind):
                self._set_condition(job, kind, reason, f"jobset {kind.lower()}")

    def _set_condition(self, job: Json, kind: str, reason: str, message: str) -> None:
        condition = {
            "type": kind,
            "status": "True",
            "reason": reason,
            "message": message,
            "lastTransitionTime": _now(),
        }
        status = {"startTime": _now(), **job.get("status", {}), "conditions": [condition]}
        self._client.request("PUT", f"{self._path_of(job)}/status", {**job, "status": status})

    def _tell(self, job: Json, severity: str, reason: str, message: str) -> None:
        uid = job["metadata"]["uid"]
        if (uid, message) in self._told:
            return
        self._told.add((uid, message))
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": f"{_name(job)}.{uuid.uuid4().hex}"},
            "involvedObject": {**_reference(job), "namespace": self._namespace},
            "type": severity,
            "reason": reason,
            "message": message,
            "firstTimestamp": _now(),
            "lastTimestamp": _now(),
        }
        self._create(event)

    def _list(self, group: str, plural: str) -> list[Json]:
        listing = self._client.request("GET", f"{group}/namespaces/{self._namespace}/{plural}")
        return listing.to_dict()["items"]

    def _create(self, resource: Json) -> None:
        self._client.request("POST", self._path_of(resource).rpartition("/")[0], resource)

    def _path_of(self, resource: Json) -> str:
        version = resource["apiVersion"]
        group = "/api/v1" if version == "v1" else f"/apis/{version}"
        plural = f"{resource['kind'].lower()}s"
        return f"{group}/namespaces/{self._namespace}/{plural}/{_name(resource)}"


def _pytorch_pod(job: Json, role: str, index: int) -> Json:
    specs = job["spec"]["pytorchReplicaSpecs"]
    nodes = sum(each["replicas"] for each in specs.values())
    processes = job["spec"].get("nprocPerNode", "auto")
    rank = index if role == "Master" else index + 1
    master = f"{_name(job)}-master-0"
    variables = {
        "PYTHONUNBUFFERED": 1,
        "MASTER_PORT": PORT,
        "PET_MASTER_PORT": PORT,
        "MASTER_ADDR": master,
        "PET_MASTER_ADDR": master,
        "WORLD_SIZE": nodes * (int(processes) if processes.isdecimal() else 1),
        "RANK": rank,
        "PET_NODE_RANK": rank,
        "PET_NPROC_PER_NODE": processes,
        "PET_NNODES": nodes,
    }
    template = copy.deepcopy(specs[role]["template"])
    template["spec"]["restartPolicy"] = specs[role]["restartPolicy"]
    for container in template["spec"]["containers"]:
        given = [{"name": name, "value": str(value)} for name, value in variables.items()]
        container["env"] = container.get("env", []) + given
    metadata = template.get("metadata", {})
    labels = {_JOB_NAME: _name(job), _REPLICA_TYPE: role.lower(), _REPLICA_INDEX: str(index)}
    metadata |= _child_of(job, f"{_name(job)}-{role.lower()}-{index}")
    metadata["labels"] = metadata.get("labels", {}) | labels
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def _service(job: Json, pod: Json) -> Json:
    spec = {"clusterIP": "None", "selector": pod["metadata"]["labels"], "ports": [{"port": PORT}]}
    metadata = _child_of(job, _name(pod))
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def _batch_job(job: Json, index: int) -> Json:
    trainer = job["spec"]["trainer"]
    container = {"name": "node", "image": trainer["image"], "command": trainer["command"]}
    pod = {
        "containers": [container],
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 1,
    }
    labels = {"jobset.sigs.k8s.io/jobset-name": _name(job)}
    spec = {
        "completionMode": "Indexed",
        "completions": trainer["numNodes"],
        "parallelism": trainer["numNodes"],
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    metadata = _child_of(job, f"{_name(job)}-node-{index}")
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _child_of(job: Json, name: str) -> Json:
    owner = {**_reference(job), "controller": True, "blockOwnerDeletion": True}
    return {"name": name, "ownerReferences": [owner]}


def _reference(job: Json) -> Json:
    return {
        "apiVersion": job["apiVersion"],
        "kind": job["kind"],
        "name": _name(job),
        "uid": job["metadata"]["uid"],
    }


def _owns(job: Json, resource: Json) -> bool:
    owners = resource["metadata"].get("ownerReferences", [])
    return any(owner["uid"] == job["metadata"]["uid"] for owner in owners)


def _has(resource: Json, kind: str) -> bool:
    conditions = resource.get("status", {}).get("conditions", [])
    return any(each["type"] == kind and each["status"] == "True" for each in conditions)


def _statuses(pod: Json) -> list[Json]:
    return pod["status"].get("containerStatuses", [])


def _name(resource: Json) -> str:
    return resource["metadata"]["name"]


def _now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
