"""Virtual environments outside the checkout."""

from __future__ import annotations

import os
import shutil
import subprocess
from pathlib import Path

from ..support.processes import BIN, ROOT

# Tests point HOME elsewhere, and the package managers need the real one for their caches.
_ENVIRONMENT = dict(os.environ)


def tool(*command: object, **variables: object) -> str:
    environment = _ENVIRONMENT | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(
        list(map(str, command)),
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
        cwd="/",
    )
    assert done.returncode == 0, f"{command}\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}"
    return done.stdout


def uv(*arguments: object, **variables: object) -> str:
    return tool(BIN / "uv", *arguments, **variables)


def interpreter(version: str) -> str:
    """Return that Python: pyenv's or the system's, else conda-forge's, else one that uv gets."""
    for installed in sorted(
        Path(_ENVIRONMENT["HOME"], ".pyenv/versions").glob(f"{version}.*/bin/python")
    ):
        return str(installed)
    found = subprocess.run(
        [BIN / "uv", "python", "find", "--no-project", version],
        capture_output=True,
        text=True,
        cwd="/",
    )
    if found.returncode == 0 or not shutil.which("micromamba"):
        return found.stdout.strip() or version
    prefix = Path(_ENVIRONMENT["HOME"], f".cache/nemo-k8s-e2e/python-{version}")
    if not (prefix / "bin/python").exists():
        tool("micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", f"python={version}")
    return str(prefix / "bin/python")


def create(folder: Path, python: object, *requirements: object) -> Path:
    """Return the Python of a new environment."""
    uv("venv", "-q", "--python", python, folder)
    if requirements:
        uv("pip", "install", "-q", "--python", folder / "bin/python", *requirements)
    return folder / "bin/python"


def build(folder: Path) -> tuple[Path, Path]:
    """Return a new wheel, which is built from the new sdist, and that sdist."""
    uv("build", "-q", "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))
