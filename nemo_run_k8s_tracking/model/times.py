"""Times and durations, as Kubernetes and its users write them."""

from __future__ import annotations

import math
import re
from datetime import datetime, timedelta, timezone

from .errors import UsageError

NANOSECONDS = 10**9
_RFC3339 = re.compile(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:\d\d)", re.IGNORECASE)
_SPAN = re.compile(r"(\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h|d)")
_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST = 100 * 365 * 86400

Duration = float | str | timedelta


def nanoseconds(text: str) -> int:
    """Return an RFC 3339 time as Unix nanoseconds. Raises ValueError."""
    if not (match := _RFC3339.fullmatch(text)):
        raise ValueError(f"not an RFC 3339 time: {text!r}")
    day, clock, fraction, zone = match.groups("")
    whole = datetime.fromisoformat(f"{day}T{clock}{zone.upper().replace('Z', '+00:00')}")
    return int(whole.timestamp()) * NANOSECONDS + int(fraction.ljust(9, "0")[:9])


def unix(text: str | None) -> float | None:
    return nanoseconds(text) / NANOSECONDS if text else None


def as_datetime(nanos: int) -> datetime:
    whole, rest = divmod(nanos, NANOSECONDS)
    return datetime.fromtimestamp(whole, timezone.utc).replace(microsecond=rest // 1000)


def rfc3339(seconds: float) -> str:
    """Return the time rounded down to a second, which is all that `sinceTime` takes."""
    return datetime.fromtimestamp(math.floor(seconds), timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(value: str | datetime, option: str) -> int:
    """Return a user's time as Unix nanoseconds. A naive datetime is local time."""
    try:
        return nanoseconds(value.astimezone().isoformat() if isinstance(value, datetime) else value.strip())
    except ValueError:
        raise UsageError(f"{option} must be a time with a zone, like 2025-01-31T09:00:00Z, not {value!r}") from None


def parse_duration(value: Duration, option: str) -> float:
    """Return seconds, given a number of them, a timedelta, or text like `1h30m`."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and _SPAN.search(value) and not _SPAN.sub("", value).strip():
        seconds = sum(float(count) * _UNITS[unit] for count, unit in _SPAN.findall(value))
    else:
        try:
            seconds = float(value)
        except (TypeError, ValueError):
            seconds = math.nan
    if not 0 <= seconds <= _LONGEST:
        raise UsageError(f"{option} must be a duration like 30s, 5m or 1h30m, not {value!r}")
    return seconds


def age(seconds: float) -> str:
    """Return a span in its two largest units, such as `3h12m`."""
    minutes, second = divmod(max(0, int(seconds)), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    if days:
        return f"{days}d{hour}h"
    if hours:
        return f"{hour}h{minute}m"
    return f"{minute}m{second}s" if minute else f"{second}s"
