"""Private files that are whole or absent. There are no locks, since those are unreliable on NFS."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import tempfile
from pathlib import Path

from ..model import Json

FORMAT = 1


class UnreadableError(OSError):
    """The file is damaged, or is from a later release."""


def make_folder(folder: Path) -> None:
    for each in reversed([folder, *folder.parents]):
        if not each.is_dir():
            each.mkdir(0o700, exist_ok=True)


def safe_name(text: str, identity: object = None) -> str:
    """Return a file name that reads like the text, and differs for texts that differ only in case."""
    digest = hashlib.sha256(json.dumps([text, identity]).encode()).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', text)[:60]}-{digest}"


def read(file: Path) -> Json | None:
    try:
        document = json.loads(file.read_bytes())
        if document["format"] > FORMAT:
            raise UnreadableError(f"{file} is from a later release; upgrade nemo-run-k8s-tracking")
        return dict(document)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise UnreadableError(f"{file} is damaged; delete it") from None


def write(file: Path, document: Json) -> None:
    make_folder(file.parent)
    descriptor, temporary = tempfile.mkstemp(dir=file.parent, prefix=".", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "w") as stream:
            json.dump({"format": FORMAT, **document}, stream, indent=1)
            stream.flush()
            os.fsync(descriptor)
        os.replace(temporary, file)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)
