"""Finding SkyPilot's pods by their labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator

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


def fetch_all(api: Api, pods: list[Json], budget: retry.Budget) -> list[Cluster]:
    """Return the clusters of pods of which only the metadata is at hand."""
    places = sorted({(pod["metadata"]["namespace"], label_of(pod)) for pod in pods})
    clusters = [fetch(api, namespace, label, budget) for namespace, label in places]
    return [cluster for cluster in clusters if cluster]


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
                    listed = labelled_pods(
                        query.api, namespace, query.budget, role=role, metadata_only=True
                    )
                    wanted = [pod for pod in listed if self._wanted(pod)]
                except ForbiddenError as error:
                    if namespace:
                        self.denial = str(error)
                    break
                self._looked_everywhere = namespace is None
                new = [
                    pod
                    for pod in wanted
                    if (pod["metadata"]["namespace"], label_of(pod)) not in seen
                ]
                clusters = fetch_all(query.api, new, query.budget)
                seen |= {(cluster.namespace, cluster.label) for cluster in clusters}
                yield clusters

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
