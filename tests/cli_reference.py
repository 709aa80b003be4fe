"""Writes docs/cli.md from the commands themselves."""

from __future__ import annotations

from typing import Any

import typer

from nemo_run_k8s_tracking.cli.commands import app

_SHARED = ("namespace", "context", "kubeconfig")
_INTRODUCTION = """\
# Command reference

Generated from the commands by `make docs`. \
[Targets, exit codes and JSON](interface.md) has what they share.

Every command takes these after its name:
"""


def _row(parameter: Any) -> str:
    if parameter.param_type_name == "argument":
        name = parameter.metavar
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar}"
        name = ", ".join(sorted(parameter.opts, key=len)) + value
    default = getattr(parameter.default, "value", parameter.default)
    meaning = parameter.help + (f" Default: `{default}`." if default else "")
    return "| `{}` | {} |".format(name.replace("|", r"\|"), meaning)


def _table(parameters: list[Any]) -> list[str]:
    if not parameters:
        return []
    return ["| Argument | Meaning |", "| --- | --- |", *map(_row, parameters), ""]


def reference() -> str:
    commands = typer.main.get_command(app).commands
    rows = [
        _INTRODUCTION,
        *_table([each for each in commands["ls"].params if each.name in _SHARED]),
    ]
    for name, command in commands.items():
        own = [each for each in command.params if each.name not in _SHARED]
        rows += [f"## nemo-k8s {name}", "", command.help, "", *_table(own)]
    return "\n".join(rows)


if __name__ == "__main__":
    print(reference(), end="")
