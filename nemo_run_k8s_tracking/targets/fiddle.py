"""The form in which NeMo Run stores a job or an executor: base64(zlib(Fiddle JSON)). No I/O."""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any

from ..model import Json

# What a file that is not in that form raises.
MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError, zlib.error)


@dataclass(frozen=True)
class Node:
    """One object of a stored graph."""

    objects: Json
    own: Json

    @classmethod
    def decode(cls, text: str) -> Node:
        document = json.loads(zlib.decompress(base64.urlsafe_b64decode(text)))
        return cls(document["objects"], document["objects"][document["root"]["key"]])

    def children(self, name: str) -> list[Node]:
        """Return the attribute, or its items if it is a list."""
        return [self._resolve(each) for each in self._items(name)]

    def symbols(self, name: str) -> list[str]:
        """Return the names of the enum members that the attribute is, or lists."""
        return [each["name"].rpartition(".")[2] for each in self._items(name) if "name" in each]

    def values(self) -> dict[str, Any]:
        """Return its plain attributes.

        A list, which names alternatives, counts as its first item.
        """
        values = {}
        for name, attribute in self._attributes().items():
            items = self._resolve(attribute).own.get("items") or [(None, attribute)]
            _, first = items[0]
            values[name] = first.get("value")
        return values

    @property
    def class_name(self) -> str:
        metadata = self._resolve(self.own.get("metadata") or {})
        return next(iter(metadata.symbols("fn_or_cls")), "")

    def _items(self, name: str) -> list[Json]:
        attribute = self._attributes().get(name)
        if attribute is None:
            return []
        value = self._resolve(attribute).own
        is_list = value.get("type", {}).get("name") == "list"
        return [item for _, item in value["items"]] if is_list else [attribute]

    def _attributes(self) -> Json:
        return {
            key.removeprefix("Attr(name='").removesuffix("')"): value
            for key, value in self.own.get("items", [])
        }

    def _resolve(self, reference: Json) -> Node:
        return Node(self.objects, self.objects.get(reference.get("key", ""), {}))
