"""The server takes seconds to answer, so an answer from moments ago is acted on without asking again."""

from __future__ import annotations

import time
from typing import Generic, TypeVar

T = TypeVar("T")

_FRESH_SECONDS = 5.0


class Recent(Generic[T]):
    def __init__(self) -> None:
        self._latest: tuple[float, T | None] = (0, None)

    def keep(self, answer: T) -> None:
        self._latest = time.monotonic(), answer

    def get(self) -> T | None:
        kept_at, answer = self._latest
        return answer if time.monotonic() - kept_at < _FRESH_SECONDS else None
