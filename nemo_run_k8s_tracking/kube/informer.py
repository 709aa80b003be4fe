"""Knowing which objects a collection has: one list, then a watch. It holds metadata only."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..model import Json
from ..streams import retry, scope
from . import watch
from .api import Api


@dataclass(frozen=True)
class Listed:
    """These are all the objects, whatever was said before."""

    objects: tuple[Json, ...]


@dataclass(frozen=True)
class Changed:
    metadata: Json
    is_deleted: bool


def changes(api: Api, collection: str) -> Iterator[Listed | Changed]:
    """Yield the objects, and then each change. It ends when the server has forgotten our place.

    Raises TrackingError.
    """
    objects = []
    for page in api.pages(collection, metadata_only=True, budget=retry.ONCE):
        objects += [item["metadata"] for item in page.get("items") or []]
        version = page["metadata"]["resourceVersion"]
    yield Listed(tuple(objects))
    del objects
    while True:
        opened_at = time.monotonic()
        with watch.events(api, collection, version) as events:
            for event in events:
                if event["type"] == "ERROR":
                    return
                metadata = event["object"]["metadata"]
                version = metadata["resourceVersion"]
                if event["type"] != "BOOKMARK":
                    yield Changed(metadata, is_deleted=event["type"] == "DELETED")
        scope.sleep(max(0, opened_at + 1 - time.monotonic()))  # A proxy may end each at once.
