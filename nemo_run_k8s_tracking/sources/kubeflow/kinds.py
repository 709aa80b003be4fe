"""What differs between the two kinds, and which pods are a job's. No I/O."""

from __future__ import annotations

from dataclasses import dataclass

from ...kube import pods
from ...kube.api import path
from ...model import Json


@dataclass(frozen=True)
class Kind:
    name: str
    group: str
    label: str  # on the pods; its value is the resource's name
    container: str
    succeeded: str  # the condition's type

    def path(self, namespace: str | None, name: str | None = None) -> str:
        return path(f"{self.name}s", namespace, name, self.group)

    def container_of(self, pod: Json) -> str:
        names = [each["name"] for each in pod["spec"]["containers"]]
        return str(self.container if self.container in names else names[0])


KINDS = {
    "pytorchjob": Kind("pytorchjob", "kubeflow.org/v1", "training.kubeflow.org/job-name", "pytorch", "Succeeded"),
    "trainjob": Kind("trainjob", "trainer.kubeflow.org/v1alpha1", "jobset.sigs.k8s.io/jobset-name", "node", "Complete"),
}


def owns(resource: Json, pod: Json) -> bool:
    """Labels hold only the name, which the pods of an earlier job, or of a job of another kind, may share."""
    owners = pod["metadata"].get("ownerReferences", [])
    if direct := [each["uid"] for each in owners if each["apiVersion"].startswith("kubeflow.org/")]:
        return pods.uid(resource) in direct
    return pods.created(pod) >= pods.created(resource)


def rank_of(pod: Json) -> str | None:
    variables = [each for container in pod["spec"]["containers"] for each in container.get("env", [])]
    return next((each.get("value") for each in variables if each["name"] == "RANK"), None)
