"""What a row of the table holds, and the pieces that its patterns share."""

from __future__ import annotations

import enum
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass


class Role(enum.Enum):
    """What an error says of the process that reports it."""

    FAULT = enum.auto()  # It failed by itself.
    LOST_PEER = enum.auto()  # Another process went away.
    BROKEN_LINK = enum.auto()  # The network failed, or the process at its far end.
    TIMED_OUT = enum.auto()  # Another process did not come to a collective.
    NO_RENDEZVOUS = enum.auto()  # The group never formed.
    RELAY = enum.auto()  # It passes on a child's failure or a signal, of which more may be known.


class Form(enum.Enum):
    """Where the pattern is looked for."""

    EXCEPTION = enum.auto()  # In Python's or C++'s report of an exception.
    LAST_WORDS = enum.auto()  # In a line that is written as a process dies.
    SHELL = enum.auto()  # In a shell's line about a command, if the script did not go on after it.
    REPORT = enum.auto()  # In a line by a driver or a scheduler, about the node.


@dataclass(frozen=True, eq=False)
class Signature:
    """One known kind of error. `what` follows the name of a rank in a sentence.

    `retry` is true if the fault passes or stays behind with the machine, and false if it comes with
    the job. Where the same words can mean either, it is None.
    """

    name: str
    category: str
    pattern: str
    what: str = ""
    role: Role = Role.FAULT
    form: Form = Form.EXCEPTION
    retry: bool | None = None
    advice: str | None = None  # In place of the category's.
    only_if: Callable[[str], bool] | None = None  # For what a pattern cannot say of an exception.

    @functools.cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.pattern, re.DOTALL)

    def fits(self, exception: str) -> bool:
        return bool(self.regex.match(exception)) and (not self.only_if or self.only_if(exception))


# TensorStore and XLA raise a ValueError for any of Abseil's statuses. These are not about the call.
ABSEIL = (
    r"\w+Error: (?:UNKNOWN|CANCELLED|ABORTED|INTERNAL|UNAVAILABLE|DEADLINE_EXCEEDED|DATA_LOSS"
    r"|NOT_FOUND|ALREADY_EXISTS|PERMISSION_DENIED|UNAUTHENTICATED|RESOURCE_EXHAUSTED"
    r"|FAILED_PRECONDITION): "
)
PROGRAMMING_ERROR = (
    rf"(?!{ABSEIL})(?:Key|Index|Type|Value|Attribute|Name|UnboundLocal|Assertion|NotImplemented"
    r"|ZeroDivision|Recursion|Syntax|Indentation|Tab)Error\b"
)
# Libraries report their surroundings under many types, but seldom under those.
RAISED = rf"(?!{PROGRAMMING_ERROR})[\w:]{{0,59}}\w: "
UNQUOTED = r"""[^'"\n]{0,300}?"""
SAYS = RAISED + UNQUOTED
# NCCL gives its reason some lines down, after "Last error:".
NCCL = rf"{RAISED}(?={UNQUOTED}NCCL (?:[Ee]rror|comm)).*"


def errno(numbers: str, words: str) -> str:
    """Return the pattern for Linux's error numbers, as Python, Rust and C write them."""
    return rf"{SAYS}(?:(?:\[[Ee]rrno |\(os error |Os \{{ code: )(?:{numbers})\b|{words})"
