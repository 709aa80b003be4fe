"""Describes the public surface as JSON.

`python -m tests.release.surface` prints it, to pin a release.
"""

from __future__ import annotations

import dataclasses
import enum
import inspect
import json
from typing import Any

import typer
import yaml

import nemo_run_k8s_tracking as package
from nemo_run_k8s_tracking.cli.commands import app

from ..support.processes import ROOT

_PROTOCOLS = ("__iter__", "__next__", "__enter__", "__exit__")
# Users get these from a function, and never construct them.
_OPAQUE = ("Job", "LogStream")


def _parameters(function: Any) -> list[dict[str, Any]]:
    return [
        {
            "name": parameter.name,
            "positional": parameter.kind is not parameter.KEYWORD_ONLY,
            "default": None if parameter.default is parameter.empty else repr(parameter.default),
        }
        for parameter in inspect.signature(function).parameters.values()
    ]


def _members(cls: type) -> list[str]:
    if issubclass(cls, Exception):
        return []
    names = [name for name in vars(cls) if not name.startswith("_") or name in _PROTOCOLS]
    if dataclasses.is_dataclass(cls):
        names += [field.name for field in dataclasses.fields(cls)]
    return sorted(set(names))


def _class(cls: type) -> dict[str, Any]:
    bases = [
        base.__name__
        for base in cls.__mro__[1:]
        if base.__module__ == "builtins" or base.__name__ in dir(package)
    ]
    return {"bases": bases, "members": _members(cls)}


def _calls() -> dict[str, list[dict[str, Any]]]:
    calls = {}
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.isfunction(value) or dataclasses.is_dataclass(value):
            calls[name] = _parameters(value)
        if inspect.isclass(value) and not issubclass(value, enum.Enum):
            for member, method in vars(value).items():
                is_constructor = member == "__init__" and name not in _OPAQUE and name not in calls
                if inspect.isfunction(method) and (is_constructor or not member.startswith("_")):
                    calls[f"{name}.{member}"] = _parameters(method)
    return calls


def _flags(command: Any) -> dict[str, Any]:
    flags = {}
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position, argument in enumerate(arguments):
        flags[f"argument {position}"] = {"required": argument.required}
    for option in command.params:
        if option not in arguments:
            default = getattr(option.default, "value", option.default)
            flags |= {flag: {"switch": option.is_flag, "default": default} for flag in option.opts}
    return flags


def describe() -> dict[str, Any]:
    root = typer.main.get_command(app)
    exported = {name: getattr(package, name) for name in package.__all__}
    commands = {name: _flags(command) for name, command in root.commands.items()}
    chart = ROOT / "charts/access"
    return {
        "classes": {
            name: _class(value) for name, value in exported.items() if inspect.isclass(value)
        },
        "calls": _calls(),
        "commands": {"": _flags(root), **commands},
        "chart values": yaml.safe_load((chart / "values.yaml").read_text()),
        "chart schema": json.loads((chart / "values.schema.json").read_text())["properties"],
    }


if __name__ == "__main__":
    print(json.dumps(describe(), indent=1))
