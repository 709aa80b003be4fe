"""Which SkyPilot API server to ask, worked out without importing SkyPilot."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

import yaml

VARIABLE = "SKYPILOT_API_SERVER_ENDPOINT"
_DEFAULT_PORT = "46580"
# PyYAML raises ValueError for what looks like a date and is none.
_BAD_CONFIG = (yaml.YAMLError, ValueError, KeyError, TypeError, AttributeError, RecursionError)


def local() -> str:
    """Return where a local server would listen."""
    port = os.environ.get("SKYPILOT_API_SERVER_LOCAL_PORT", "").strip() or _DEFAULT_PORT
    return f"http://127.0.0.1:{port}"


def configured() -> str | None:
    """Return the endpoint that SkyPilot would use, if one is set. It may hold a password."""
    if endpoint := os.environ.get(VARIABLE, "").strip():
        return endpoint.rstrip("/")
    files = [
        os.environ.get("SKYPILOT_CONFIG"),
        os.environ.get("SKYPILOT_PROJECT_CONFIG", ".sky.yaml"),
        os.environ.get("SKYPILOT_GLOBAL_CONFIG", "~/.sky/config.yaml"),
    ]
    for file in filter(None, files):
        with contextlib.suppress(OSError, *_BAD_CONFIG):
            config = yaml.safe_load(Path(file).expanduser().read_bytes())
            return str(config["api_server"]["endpoint"].rstrip("/"))
    return None


def without_credentials(text: str) -> str:
    """Remove `user:password@` and any query from the URLs in the text."""
    text = re.sub(r"(?<=://)\S*@", "", text)
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)
