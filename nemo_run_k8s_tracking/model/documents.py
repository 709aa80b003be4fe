"""Parsed JSON, and making values of it."""

from __future__ import annotations

import functools
import typing
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")
Json = Mapping[str, Any]

_LATEST_TIME = 1e11  # Every float that we store is a time, and this one is in the year 5138.
_type_hints: Callable[[type], Json] = functools.cache(typing.get_type_hints)


def known_fields(cls: type, data: Json) -> dict[str, Any]:
    """Return the entries that are fields of the dataclass, so that newer data stays readable."""
    return {field.name: data[field.name] for field in fields(cls) if field.name in data}


def checked(cls: type[T], data: Json) -> T:
    """Return a dataclass of plain fields.

    Raises TypeError if one is missing, or has another type.
    """
    values = known_fields(cls, data)
    for name, value in values.items():
        expected = _type_hints(cls)[name]
        if isinstance(value, int | float) and isinstance(0.0, expected):
            if not abs(value) < _LATEST_TIME:
                raise TypeError(f"{name} is not a time")
        elif not isinstance(value, expected):
            raise TypeError(f"{name} is not {expected}")
    return cls(**values)
