"""Finding SkyPilot's pods by their labels."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from ...kube.api import Api, path
from ...model import Json
from ...model.answers import Absent, Unreachable
from ...model.errors import ForbiddenError
from ...streams import retry
from ..query import Query
from .cluster import LABEL_KEYS, Cluster, label_of

HEADS = "ray-node-type!=worker"
_WORKERS = "ray-node-type=worker"
# A selector has no "or": the second term takes the pods that carry only the older label.
_LABELLED = (LABEL_KEYS[0], f"{LABEL_KEYS[1]},!{LABEL_KEYS[0]}")
_LABELS_IN_A_SELECTOR = 50  # Proxies limit a URL to a few kilobytes.


def labelled_pods(
    api: Api,
    namespace: str | None,
    budget: retry.Budget,
    *,
    role: str = "",
    metadata_only: bool = False,
) -> Iterator[Json]:
    for labelled in _LABELLED:
        selector = f"{labelled},{role}" if role else labelled
        yield from api.items(
            path("pods", namespace),
            labelSelector=selector,
            metadata_only=metadata_only,
            budget=budget,
        )


def fetch(api: Api, namespace: str, label: str, budget: retry.Budget) -> Cluster | None:
    """Return the cluster with that label, which is read from a pod and never a user's text."""
    for key in LABEL_KEYS:
        if members := list(
            api.items(path("pods", namespace), labelSelector=f"{key}={label}", budget=budget)
        ):
            return Cluster.of(members)
    return None


def fetch_for(query: Query, namespace: str, label: str) -> Cluster | None:
    """Like `fetch`. In a batch, one request gets the clusters of all the jobs that have a label."""
    api = query.api
    labels = sorted({job.label for job in query.batch.jobs if job.label} if query.batch else ())
    if len(labels) > 1 and label in labels:
        start = labels.index(label) // _LABELS_IN_A_SELECTOR * _LABELS_IN_A_SELECTOR
        selector = f"{LABEL_KEYS[0]} in ({','.join(labels[start : start + _LABELS_IN_A_SELECTOR])})"
        listed = query.shared(
            (api, namespace, selector),
            lambda: list(
                api.items(path("pods", namespace), labelSelector=selector, budget=query.budget)
            ),
        )
        if members := [pod for pod in listed if label_of(pod) == label]:
            return Cluster.of(members)
    return query.shared((api, namespace, label), lambda: fetch(api, namespace, label, query.budget))


def fetch_all(api: Api, pods: list[Json], budget: retry.Budget) -> list[Cluster]:
    """Return the clusters of pods of which only the metadata is at hand."""
    clusters = [fetch(api, namespace, label, budget) for namespace, label in sorted(_places(pods))]
    return [cluster for cluster in clusters if cluster]


def _places(pods: list[Json]) -> set[tuple[str, str]]:
    return {(pod["metadata"]["namespace"], label_of(pod)) for pod in pods}


class Search:
    """Looks for clusters in the query's namespace, then in all if that one is only a guess."""

    def __init__(self, query: Query, wanted: Callable[[Json], bool]) -> None:
        self.denial: str | None = None
        self._query = query
        self._wanted = wanted
        self._looked_everywhere = False

    def rounds(self) -> Iterator[list[Cluster]]:
        """Yield the clusters found by each wider look."""
        query = self._query
        seen: set[tuple[str, str]] = set()
        for namespace in (
            [query.namespace, None] if query.namespace_is_a_guess else [query.namespace]
        ):
            for role in (HEADS, _WORKERS):  # Workers are looked at only in case the head is gone.
                try:
                    wanted = [pod for pod in self._listed(namespace, role) if self._wanted(pod)]
                except ForbiddenError as error:
                    if namespace:
                        self.denial = str(error)
                    break
                self._looked_everywhere = namespace is None
                fetched = [fetch_for(query, *place) for place in sorted(_places(wanted) - seen)]
                clusters = [cluster for cluster in fetched if cluster]
                seen |= {(cluster.namespace, cluster.label) for cluster in clusters}
                yield clusters

    def _listed(self, namespace: str | None, role: str) -> Iterable[Json]:
        query = self._query
        listed = labelled_pods(query.api, namespace, query.budget, role=role, metadata_only=True)
        if query.batch:
            return query.batch.once((query.api, namespace, role), lambda: list(listed))
        return listed

    def miss(self, what: str, hint: str = "") -> Absent | Unreachable:
        """Return the answer for when no round held the job."""
        if self.denial:
            return Unreachable(f"{self.denial}; ask for list on pods, or pass -n")
        where = (
            "any namespace" if self._looked_everywhere else f"namespace {self._query.namespace!r}"
        )
        fix = "check --context" if self._looked_everywhere else "check -n and --context"
        return Absent(f"no pods of {what} in {where} of {self._query.api}; {hint or fix}")


def choices(clusters: list[Cluster]) -> tuple[str, ...]:
    """Return how to ask for each."""
    return tuple(
        f"{each.label} -n {each.namespace}  (user {each.user or 'unknown'})" for each in clusters
    )
