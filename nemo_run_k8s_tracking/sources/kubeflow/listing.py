"""Every Kubeflow job in a namespace."""

from __future__ import annotations

from collections import defaultdict

from ...kube import pods
from ...kube.api import Api, path
from ...model import JobStatus
from ...model.errors import ForbiddenError, NotFoundError
from ...streams import notices
from .kinds import KINDS, Kind, owns
from .state import status_of


def installed(api: Api, kind: Kind) -> bool:
    """Discovery is open to every account; listing an absent kind would say 403 to most."""
    try:
        return any(each["name"] == f"{kind.name}s" for each in api.get(f"/apis/{kind.group}")["resources"])
    except NotFoundError:
        return False


def list_jobs(api: Api, namespace: str | None) -> list[JobStatus]:
    jobs = []
    for kind in KINDS.values():
        try:
            resources = list(api.items(kind.path(namespace))) if installed(api, kind) else []
        except ForbiddenError:
            notices.say(f"{kind.name}s are left out; ask for list on {kind.name}s.{kind.group.partition('/')[0]}")
            continue
        members = defaultdict(list)
        for pod in api.items(path("pods", namespace), labelSelector=kind.label) if resources else ():
            members[pod["metadata"]["namespace"], pods.labels_of(pod)[kind.label]].append(pod)
        for resource in resources:
            named = members[resource["metadata"]["namespace"], pods.name(resource)]
            jobs.append(status_of(kind, resource, [pod for pod in named if owns(resource, pod)]))
    return jobs
