"""Fixtures that the unit, end-to-end and benchmark suites share."""

from __future__ import annotations

import signal
from pathlib import Path

import pytest

from .processes import isolated_environment

# A suite that a shell runs in the background inherits an ignored Ctrl-C, and would pass that on
# to what it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)


def isolate(patch: pytest.MonkeyPatch, folder: Path) -> None:
    for name, value in isolated_environment(folder).items():
        if value is None:
            patch.delenv(name)
        else:
            patch.setenv(name, value)


@pytest.fixture(autouse=True)
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    folder = tmp_path / "home"
    folder.mkdir()
    isolate(monkeypatch, folder)
    return folder
