"""YAML as kubectl reads it, within limits. JSON is YAML too.

An error here never quotes the text, which may hold a token.
"""

from __future__ import annotations

import re
from typing import Any, ClassVar

import yaml

MAX_BYTES = 16 << 20
_MAX_DEPTH = 100
_BYTES_PER_VALUE = 64  # so that a great many small values count too
_TOO_LARGE = f"is larger than {MAX_BYTES >> 20} MiB, with its aliases expanded"


class DocumentError(ValueError):
    """The message follows the document's name: "is not valid YAML"."""


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Leaves as text what Go does: `2024-01-01`, `12:30` and `=`."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {}


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"yes|Yes|YES|no|No|NO|true|True|TRUE|false|False|FALSE|on|On|ON|off|Off|OFF",
    "int": r"0|-?[1-9]\d{0,18}",
    "float": r"-?\d+\.\d+",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}",
        re.compile(rf"(?:{_pattern})\Z"),
        None,
    )


def parse(data: bytes) -> Any:
    """Return the first document, or None if there is none. Raises DocumentError."""
    try:
        _check_limits(data)
        return next(yaml.load_all(data, _Loader), None)
    except DocumentError:
        raise
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" at line {mark.line + 1}" if mark else ""
        raise DocumentError(f"is not valid YAML{place}") from None


def is_true(value: object) -> bool:
    return value in (True, "y", "Y")


def _check_limits(data: bytes) -> None:
    """Measure the document without building it. PyYAML has no limits of its own."""
    if len(data) > MAX_BYTES:
        raise DocumentError(_TOO_LARGE)
    size = 0
    size_of_anchor: dict[str | None, int] = {}
    unclosed: list[tuple[str | None, int]] = []  # each one's anchor, and the size before it
    for event in yaml.parse(data, _Loader):
        if isinstance(event, yaml.ScalarEvent):
            size_of_anchor[event.anchor] = _BYTES_PER_VALUE + len(event.value)
            size += size_of_anchor[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            size += size_of_anchor.get(event.anchor, 0)
        elif isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, size))
            size_of_anchor[event.anchor] = MAX_BYTES  # An alias within its own anchor has no end.
            size += _BYTES_PER_VALUE
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, size_before = unclosed.pop()
            size_of_anchor[anchor] = size - size_before
        elif isinstance(event, yaml.DocumentEndEvent):
            return
        if size > MAX_BYTES:
            raise DocumentError(_TOO_LARGE)
        if len(unclosed) > _MAX_DEPTH:
            raise DocumentError(f"is nested more than {_MAX_DEPTH} deep")
