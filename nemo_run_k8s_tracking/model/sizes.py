"""Amounts of bytes, as people write them."""

from __future__ import annotations

import re

from .errors import UsageError

_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?(?:([KMGTP])(I?))?B?")


def parse_size(text: str, option: str) -> int:
    """As in Kubernetes, `Gi` counts in 1024s and `G` in 1000s."""
    size = _SIZE.fullmatch(text.strip().upper())
    if not size:
        raise UsageError(f"{option} must be a size like 500MB or 100GiB, not {text[:40]!r}")
    number, prefix, is_binary = size.groups()
    power = "KMGTP".index(prefix) + 1 if prefix else 0
    return int(float(number) * (1024 if is_binary else 1000) ** power)
