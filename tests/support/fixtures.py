"""Fixtures that the unit, end-to-end and benchmark suites share."""

from __future__ import annotations

from pathlib import Path

import pytest

from .processes import isolated_environment


@pytest.fixture(autouse=True)
def home(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    folder = tmp_path / "home"
    folder.mkdir()
    for name, value in isolated_environment(folder).items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    return folder
