"""Parsed JSON."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

Json = Mapping[str, Any]


def known_fields(cls: type, data: Json) -> dict[str, Any]:
    """Return the entries of `data` that are fields of the dataclass, so that newer files stay readable."""
    return {field.name: data[field.name] for field in fields(cls) if field.name in data}
