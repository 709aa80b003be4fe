"""The record's files: private, and whole or absent.

A JSON file is replaced by a rename, so reading takes no lock. Whoever adds to what one says holds
its folder's lock from the read to the write.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import platformdirs

from ..model import MALFORMED, Json, from_json
from ..streams import notices

T = TypeVar("T")

FORMAT = 1

_LOCK_SECONDS = 10.0
_LOCK_RETRY_SECONDS = 0.005

_warnings = notices.Once()


class UnreadableError(OSError):
    """The file is damaged, or is from a later release."""


class DamagedError(UnreadableError):
    """The file is not in the form in which it was written."""

    def __init__(self, file: Path | str) -> None:
        super().__init__(f"{file} is damaged; delete it")


def home() -> Path:
    if chosen := os.environ.get("NEMO_K8S_HOME"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_state_path("nemo-k8s")


def warn(message: str) -> None:
    _warnings.say(message)


@contextlib.contextmanager
def best_effort() -> Iterator[None]:
    """A record that cannot be read or written costs a warning, never the answer."""
    try:
        yield
    except OSError as error:
        message = f"cannot use the record in {home()}: {error}. NEMO_K8S_HOME names another folder"
        # A full disk fails in the same way for every file, while each damaged file is worth naming.
        _warnings.say(message, key=f"{home()} {error.errno or error}")


def make_folder(folder: Path) -> None:
    """Unlike `Path.mkdir`, it makes the parents private too."""
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def safe_name(text: str, distinction: object = None) -> str:
    """Return a file name that reads like the text, and differs even if only its case does."""
    digest = hashlib.sha256(json.dumps([text, distinction]).encode()).hexdigest()[:10]
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', text)[:60]}-{digest}"


def read(file: Path | str, cls: type[T]) -> T | None:
    """Return the value that the file holds, or None if there is none. Raises UnreadableError."""
    try:
        with open(file, "rb", buffering=0) as stream:
            document = json.loads(stream.read())
        if document["format"] > FORMAT:
            raise UnreadableError(f"{file} is from a later release; upgrade nemo-run-k8s-tracking")
        return from_json(cls, document)
    except FileNotFoundError:
        return None
    except MALFORMED:
        raise DamagedError(file) from None


def write(file: Path, document: Json, mode: int | None = None) -> None:
    make_folder(file.parent)
    descriptor, temporary = tempfile.mkstemp(dir=file.parent, prefix=".", suffix=".tmp")
    try:
        with os.fdopen(descriptor, "w") as stream:
            if mode is not None:
                os.fchmod(descriptor, mode)
            stream.write(json.dumps({"format": FORMAT, **document}, indent=1))
            stream.flush()
            os.fsync(descriptor)
        os.replace(temporary, file)
    except RecursionError:  # What was carried over from it could be read, but only just.
        raise DamagedError(file) from None
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(temporary)


@contextlib.contextmanager
def opened(file: Path, flags: int = 0) -> Iterator[int]:
    """Open a file that is written in place, and make it if there is none."""
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT | flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other processes and threads from changing the folder's JSON files meanwhile.

    The kernel drops the lock however its holder dies. Where it cannot be had, as on NFS with no
    lock service or from a holder that is stopped, the change is made without it: that risks one
    addition, where giving up would lose one.
    """
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            make_folder(folder)
            descriptor = held.enter_context(opened(folder / ".lock"))
            deadline = time.monotonic() + _LOCK_SECONDS
            while not try_to_lock(descriptor) and time.monotonic() < deadline:
                time.sleep(_LOCK_RETRY_SECONDS)
        yield


def try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
