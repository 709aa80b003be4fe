"""A folder for each job, with its pin, its end and its log."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import platformdirs

from ..model import JobStatus, Pin, State, known_fields
from ..streams import notices
from . import files

RECORD = "record"

_once = notices.Once()


def home() -> Path:
    chosen = os.environ.get("NEMO_K8S_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_state_path("nemo-k8s")


@contextlib.contextmanager
def best_effort() -> Iterator[None]:
    """A record that cannot be read or written costs a warning, never the answer."""
    try:
        yield
    except OSError as error:
        _once.say(
            f"cannot use the record in {home()}: {error}. NEMO_K8S_HOME names another folder",
            key=f"{home()}{error.errno}",
        )


@dataclass(frozen=True)
class Record:
    folder: Path

    @classmethod
    def for_pin(cls, pin: Pin) -> Record:
        """Return the job's record, which need not exist yet."""
        for record, stored in named(pin.kind, pin.cluster):
            if _same_job(stored, pin):
                return record
        moment = pin.submitted_at or pin.launched_before or 0
        name = files.safe_name(f"{pin.job_id or 0}-{int(moment)}", [moment, pin.uid, pin.app_id])
        return cls(_folder_of(pin.kind, pin.cluster) / name)

    @property
    def exists(self) -> bool:
        return os.path.exists(self.folder / "pin.json")

    def pin(self) -> Pin | None:
        with best_effort():
            if document := files.read(self.folder / "pin.json"):
                try:
                    return Pin(**known_fields(Pin, document))
                except TypeError:
                    raise files.UnreadableError(f"{self.folder / 'pin.json'} is damaged; delete it") from None
        return None

    def save_pin(self, pin: Pin) -> None:
        """Add to the stored pin what it lacks."""
        stored = files.read(self.folder / "pin.json") or {}
        merged = {**vars(pin), **{key: value for key, value in stored.items() if value is not None}}
        if merged != stored:
            files.write(self.folder / "pin.json", merged)

    def end(self) -> JobStatus | None:
        """Return the confirmed end, which is final."""
        return self._status("end.json")

    def last_seen(self) -> JobStatus | None:
        """Return the latest reading that was not a confirmed end."""
        return self._status("last.json")

    def save_status(self, status: JobStatus) -> None:
        final = status.confirmed and status.state.is_terminal
        # Pods and notes describe a moment, not the job.
        lasting = replace(status, pods=(), notes=(), idle_gpus=0, source=RECORD)
        file = self.folder / ("end.json" if final else "last.json")
        stored = files.read(file)
        if not stored or (not final and stored != {"format": files.FORMAT, **lasting.to_json()}):
            files.write(file, lasting.to_json())

    def _status(self, name: str) -> JobStatus | None:
        with best_effort():
            if document := files.read(self.folder / name):
                try:
                    return JobStatus(
                        **{
                            **known_fields(JobStatus, document),
                            "state": State(document["state"]),
                            "pods": (),
                            "notes": (),
                        }
                    )
                except (KeyError, ValueError):
                    raise files.UnreadableError(f"{self.folder / name} is damaged; delete it") from None
        return None


def named(kind: str, cluster: str) -> list[tuple[Record, Pin]]:
    """Return the records of that name, the newest first."""
    return _records(_folder_of(kind, cluster), "*")


def everything() -> list[tuple[Record, Pin]]:
    return _records(home() / "jobs", "*/*")


def _records(root: Path, pattern: str) -> list[tuple[Record, Pin]]:
    found: list[tuple[Record, Pin]] = []
    with best_effort():
        found = [(record, pin) for record in map(Record, root.glob(pattern)) if record.exists and (pin := record.pin())]
    return sorted(found, key=lambda each: each[1].submitted_at or each[1].launched_before or 0, reverse=True)


def _folder_of(kind: str, cluster: str) -> Path:
    return home() / "jobs" / files.safe_name(cluster, kind)


def _same_job(stored: Pin, pin: Pin) -> bool:
    if stored.job_id != pin.job_id or (stored.uid and pin.uid and stored.uid != pin.uid):
        return False
    if stored.submitted_at is not None and pin.submitted_at is not None:
        return stored.submitted_at == pin.submitted_at
    if pin.app_id:
        return (stored.app_id, stored.launched_before) == (pin.app_id, pin.launched_before)
    return bool(pin.uid) and (stored.uid, stored.submitted_at) == (pin.uid, pin.submitted_at)
