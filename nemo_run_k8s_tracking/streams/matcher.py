"""Matching a user's regular expression without freezing the program.

`re` holds the interpreter lock while it backtracks, which for `(a+)+$` is for ever, and no other
thread then runs, not even to answer Ctrl-C. The engines that can be interrupted read some patterns
differently, or lack back-references. So `re` does the matching, in a process that can be killed.
"""

from __future__ import annotations

import contextlib
import enum
import marshal
import re
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from ..model.errors import UsageError
from . import scope

SECONDS_FOR_A_LINE = 30
_PROGRAM = Path(__file__).with_name("matcher_process.py")


class Verdict(enum.IntEnum):
    MISS = 0
    MATCH = 1
    EXCLUDED = 2


class Matcher:
    """Lives until its `with` block ends or the scope that entered it is cancelled. Thread-safe."""

    def __init__(
        self, grep: Sequence[re.Pattern[str]], exclude: Sequence[re.Pattern[str]] = ()
    ) -> None:
        """A line matches if any of `grep` is found in it, or there are none."""
        self._grep = [pattern.pattern for pattern in grep]
        self._exclude = [pattern.pattern for pattern in exclude]
        self._lock = threading.Lock()

    def __enter__(self) -> Matcher:
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", _PROGRAM, str(SECONDS_FOR_A_LINE)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # What Ctrl-C means is for our caller to decide.
        )
        self._detach = scope.current().on_cancel(self._process.kill)
        return self

    def __exit__(self, *_: object) -> None:
        self._detach()
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process:
            pass  # Leaving it closes the pipes, and waits.

    def judge(self, lines: list[bytes]) -> bytes:
        """Return a `Verdict` for each line."""
        questions = self._process.stdin
        answers = self._process.stdout
        assert questions
        assert answers
        try:
            with self._lock:
                questions.write(marshal.dumps((self._grep, self._exclude, lines)))
                questions.flush()
                verdicts: bytes = marshal.load(answers)
        except (BrokenPipeError, EOFError):
            scope.check()
            raise UsageError(
                f"the regular expression did not get through one line in {SECONDS_FOR_A_LINE} s; "
                "avoid nested repeats such as (a+)+, and a leading .*"
            ) from None
        return verdicts
