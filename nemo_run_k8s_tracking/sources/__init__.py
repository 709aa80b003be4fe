"""The places that know about a job, and the order in which they are asked."""

from __future__ import annotations

from ..kube.api import Api
from ..model import JobStatus
from .base import MANAGED, SKYPILOT, Source, Subject
from .kubeflow import kinds
from .kubeflow import listing as kubeflow_listing
from .kubeflow.source import Kubeflow
from .managed.pods import ManagedPods
from .managed.server import ManagedServer
from .server.cluster_jobs import ClusterServer
from .skypilot import listing
from .skypilot.source import ClusterPods

KINDS = (SKYPILOT, MANAGED, *kinds.KINDS)


class Sources:
    """One job's sources."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._server: list[Source] = []
        self._kubernetes: Source
        if subject.pin.kind == SKYPILOT:
            self._server, self._kubernetes = [ClusterServer(subject)], ClusterPods(subject)
        elif subject.pin.kind == MANAGED:
            controller = ManagedServer(subject)
            self._server, self._kubernetes = [controller], ManagedPods(subject, controller)
        else:
            self._kubernetes = Kubeflow(subject)

    def for_state(self) -> list[Source]:
        """The server first, unless the job is known to be on Kubernetes, which is faster and sees a death sooner."""
        return self.for_logs() if self._subject.on_kubernetes else [*self._server, self._kubernetes]

    def for_logs(self) -> list[Source]:
        """Kubernetes first: only the nodes' own files are exact, and they resume at the byte."""
        return [self._kubernetes, *self._server]


def list_all(api: Api, namespace: str | None) -> list[JobStatus]:
    """Return every job in the namespace, or in all namespaces."""
    found = listing.list_jobs(api, namespace) + kubeflow_listing.list_jobs(api, namespace)
    return sorted(found, key=lambda job: (job.namespace or "", job.cluster, job.job_id or 0))
