"""The one retry policy: transient faults only, jittered, and never sooner than `Retry-After`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import ClassVar, TypeVar

import tenacity

from ..model import times
from ..model.errors import TransientError
from . import notices, scope

T = TypeVar("T")

# Seconds after which no new attempt starts. An attempt takes at most 15 more, so a plain read ends within 30.
PLAIN = 12.0
BRIEF = 3.0  # where another source may know the answer
ONCE = 0.0
FOLLOWER = math.inf

_LONGEST_FAILURE = 45.0  # An attempt that lasted longer had been working.
_backoff = tenacity.wait_random_exponential(multiplier=0.2, max=4)


def call(attempt: Callable[[], T], patience: float) -> T:
    """Return `attempt()`, asking again after each TransientError for as long as `patience` allows."""
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(TransientError),
        wait=_pause,
        stop=tenacity.stop_before_delay(patience),
        sleep=scope.sleep,
        before_sleep=_Announcer() if patience == FOLLOWER else None,
        reraise=True,
    )(attempt)


def _fault(state: tenacity.RetryCallState) -> TransientError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, TransientError)
    return error


def _pause(state: tenacity.RetryCallState) -> float:
    return _fault(state).retry_after + _backoff(state)


class _Announcer:
    """Says that a follower is waiting, once a minute however many threads are."""

    said_at: ClassVar[float] = -math.inf

    def __init__(self) -> None:
        self._began = self._tried_at = -math.inf

    def __call__(self, state: tenacity.RetryCallState) -> None:
        now = time.monotonic()
        if now - self._tried_at > _LONGEST_FAILURE:  # The stream had been open, so the outage begins here.
            self._began = now
        self._tried_at = now + state.upcoming_sleep
        if self._tried_at - self._began >= 2 and now - _Announcer.said_at >= 60:
            _Announcer.said_at = now
            notices.say(f"waiting for the log to come back ({times.age(now - self._began)} so far): {_fault(state)}")
