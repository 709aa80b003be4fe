"""Changing the cluster while a call blocks, at a moment that the machine's speed does not set."""

from __future__ import annotations

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from .processes import eventually


@contextlib.contextmanager
def when(condition: Callable[[], object], *actions: Callable[[], object]) -> Iterator[None]:
    """Take the actions in another thread once the condition holds.

    They are over when the block is.
    """

    def act() -> None:
        eventually(condition)
        for action in actions:
            action()

    with ThreadPoolExecutor(1) as pool:
        acting = pool.submit(act)
        yield
        acting.result()


class Said(logging.Handler):
    """The package's notices, which unlike captured stderr can be looked at from another thread."""

    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.lines.append(record.getMessage())

    def count(self, words: str) -> int:
        return sum(words in line for line in self.lines)


def our_threads() -> list[threading.Thread]:
    return [thread for thread in threading.enumerate() if thread.name == "nemo-k8s"]
