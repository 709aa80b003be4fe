"""Finding SkyPilot's pods by their labels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...kube.api import Api, path
from ...model import Json
from ...model.errors import ForbiddenError, NotFoundError
from ...streams import retry
from .cluster import LABEL_KEYS, Cluster, is_named, label_of

# A selector has no "or": the second term takes the pods that carry only the older label.
_LABELLED = (LABEL_KEYS[0], f"{LABEL_KEYS[1]},!{LABEL_KEYS[0]}")
_HEADS, _WORKERS = "ray-node-type!=worker", "ray-node-type=worker"


def labelled_pods(
    api: Api, namespace: str | None, budget: retry.Budget, *, role: str = "", metadata_only: bool = False
) -> Iterator[Json]:
    for selector in _LABELLED:
        selector = f"{selector},{role}" if role else selector
        yield from api.items(
            path("pods", namespace), labelSelector=selector, metadata_only=metadata_only, budget=budget
        )


def fetch(api: Api, namespace: str, label: str, budget: retry.Budget) -> Cluster | None:
    """Return the cluster with that label, which is a value read from a pod and never a user's text."""
    for key in LABEL_KEYS:
        if members := list(api.items(path("pods", namespace), labelSelector=f"{key}={label}", budget=budget)):
            return Cluster.of(members)
    return None


def exists(api: Api, namespace: str, name: str) -> bool:
    heads = labelled_pods(api, namespace, retry.ONCE, role=_HEADS, metadata_only=True)
    return any(is_named(pod, name) for pod in heads)


@dataclass
class Search:
    """Looks for clusters in one namespace, then in all of them if `widen` and the account allow."""

    api: Api
    namespace: str
    widen: bool
    wanted: Callable[[Json], bool]
    budget: retry.Budget
    _denied: ForbiddenError | None = None
    _looked_everywhere: bool = False

    def rounds(self) -> Iterator[list[Cluster]]:
        """Yield the clusters found by each wider look."""
        seen: set[tuple[str, str]] = set()
        for namespace in [self.namespace, None] if self.widen else [self.namespace]:
            # Workers are looked at only in case the head is gone.
            for role in (_HEADS, _WORKERS):
                try:
                    found = labelled_pods(self.api, namespace, self.budget, role=role, metadata_only=True)
                    places = {(pod["metadata"]["namespace"], label_of(pod)) for pod in found if self.wanted(pod)} - seen
                except ForbiddenError as error:
                    self._denied = error if namespace else self._denied
                    break
                self._looked_everywhere = namespace is None
                seen |= places
                yield list(filter(None, (fetch(self.api, *place, self.budget) for place in sorted(places))))

    @property
    def was_allowed(self) -> bool:
        return self._denied is None

    def failure(self, what: str, hint: str = "") -> Exception:
        """Return the error for when no round held the job."""
        if self._denied:
            return ForbiddenError(f"{self._denied}; ask for list on pods, or pass -n")
        where = "any namespace" if self._looked_everywhere else f"namespace {self.namespace!r}"
        fix = "check --context" if self._looked_everywhere else "check -n and --context"
        return NotFoundError(f"no pods of {what} in {where} of {self.api}; {hint or fix}")
