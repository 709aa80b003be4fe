"""What Tab offers. It reads only this machine's files."""

import re
from collections.abc import Iterable

import typer

from ..model import State
from ..targets import names

# Typer's scripts put a word on the command line unquoted, so it has to need no quotes.
_PLAIN_WORD = re.compile(r"\w[\w.+@/-]*")


def targets(context: typer.Context, incomplete: str) -> list[str]:
    if context.params.get("logs"):  # `why --logs` takes files, which the shell offers.
        return []
    return _plain(names.known(incomplete))


def tasks(context: typer.Context) -> list[str]:
    # While `--task` lacks its value, the parser leaves the target among the spare arguments.
    target = context.params.get("target") or next(iter(context.args), "")
    return _plain(names.tasks(target))


def states(incomplete: str) -> list[str]:
    return [state.upper() if incomplete.isupper() else state.lower() for state in State]


def _plain(words: Iterable[str]) -> list[str]:
    return [word for word in words if _PLAIN_WORD.fullmatch(word)]
