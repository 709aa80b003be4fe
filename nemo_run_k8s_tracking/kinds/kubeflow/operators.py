"""What differs between the two operators, and which pods are a job's. No I/O."""

from __future__ import annotations

from dataclasses import dataclass

from ...identity import Match, SeenReplica, match
from ...kube import pods
from ...kube.api import path
from ...model import Identity, Json


@dataclass(frozen=True)
class Operator:
    kind: str
    group: str
    version: str
    label: str  # on the pods; its value is the resource's name
    container: str
    succeeded: str  # the condition's type
    gives_ranks: bool  # whether a pod's RANK variable is its node's rank

    @property
    def plural(self) -> str:
        return f"{self.kind}s"

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}"

    def path(self, namespace: str | None, name: str | None = None) -> str:
        return path(self.plural, namespace, name, self.api_version)

    def container_of(self, pod: Json) -> str:
        names = [each["name"] for each in pod["spec"]["containers"]]
        return str(self.container if self.container in names else names[0])

    def identity_of(self, resource: Json) -> Identity:
        return Identity(
            kind=self.kind,
            cluster=pods.name(resource),
            namespace=resource["metadata"]["namespace"],
            uid=pods.uid(resource),
            submitted_at=pods.created(resource),
        )


TRAINING_OPERATOR = Operator(
    kind="pytorchjob",
    group="kubeflow.org",
    version="v1",
    label="training.kubeflow.org/job-name",
    container="pytorch",
    succeeded="Succeeded",
    gives_ranks=True,
)
TRAINER = Operator(
    kind="trainjob",
    group="trainer.kubeflow.org",
    version="v1alpha1",
    label="jobset.sigs.k8s.io/jobset-name",
    container="node",
    succeeded="Complete",
    gives_ranks=False,
)


def is_member(job: Identity, pod: Json) -> bool:
    """Labels hold only the name, which an earlier job or one of another kind may share."""
    owners = pod["metadata"].get("ownerReferences", [])
    direct = tuple(
        each["uid"]
        for each in owners
        if each["apiVersion"].startswith(f"{TRAINING_OPERATOR.group}/")
    )
    return (
        match(job, SeenReplica(owner_uids=direct, created_at=pods.created(pod))) is not Match.OTHER
    )


def rank_of(pod: Json) -> str | None:
    variables = [
        each for container in pod["spec"]["containers"] for each in container.get("env", [])
    ]
    return next((each.get("value") for each in variables if each["name"] == "RANK"), None)
