"""Parsed JSON, and making values of it."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")
Json = Mapping[str, Any]

_NUMBER = int | float
_LATEST_TIME = 1e11  # Every float that we store is a time, and this one is in the year 5138.


def known_fields(cls: type, data: Json) -> dict[str, Any]:
    """Return the entries that are fields of the dataclass, so that newer data stays readable."""
    types = _field_types(cls)
    return {name: value for name, value in data.items() if name in types}


def checked(cls: type[T], data: Json) -> T:
    """Return a dataclass of plain fields.

    Raises TypeError if one is missing, or has another type.
    """
    values = known_fields(cls, data)
    types = _field_types(cls)
    for name, value in values.items():
        if isinstance(value, _NUMBER) and isinstance(0.0, types[name]):
            if not abs(value) < _LATEST_TIME:
                raise TypeError(f"{name} is not a time")
        elif not isinstance(value, types[name]):
            raise TypeError(f"{name} is not {types[name]}")
    return cls(**values)


def _read_field_types(cls: type) -> Json:
    hints = typing.get_type_hints(cls)
    return {field.name: hints[field.name] for field in fields(cls)}


# A recorder reads tens of thousands of documents as it starts.
_field_types: Callable[[type], Json] = functools.cache(_read_field_types)
