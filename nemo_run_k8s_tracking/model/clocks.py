"""Measuring another machine's clock against ours."""

from __future__ import annotations

import email.utils
import time


def clock_ahead(date: str | None) -> float:
    """Return how far an HTTP date lies in our future, or 0 if it is not one."""
    parsed = email.utils.parsedate_tz(date)
    return email.utils.mktime_tz(parsed) - time.time() if parsed else 0.0
