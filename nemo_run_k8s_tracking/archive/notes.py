"""What a recorder remembers: `recorder.json` in each job's folder, and one for the record."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..model import Json, checked
from . import files
from .jobs import RECORDER_NOTES, StoredJob


@dataclass(frozen=True)
class Message:
    """A notification. `level` is info, success, warning or failure."""

    title: str
    body: str
    level: str
    raised_at: float


@dataclass(frozen=True)
class JobNotes:
    """`is_done` once nothing more is to be had of the job.

    `events` has every event that was raised, with the receivers that have not had it yet.
    `messages` has the words of those that are still due.
    """

    is_done: bool = False
    gaps: tuple[str, ...] = ()
    events: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    messages: Mapping[str, Message] = field(default_factory=dict)

    @classmethod
    def parse(cls, document: Json) -> JobNotes:
        events = document.get("events", {})
        messages = document.get("messages", {})
        return cls(
            is_done=bool(document.get("is_done")),
            gaps=tuple(map(str, document.get("gaps", ()))),
            events={event: tuple(map(str, due)) for event, due in events.items()},
            messages={event: checked(Message, each) for event, each in messages.items()},
        )


@dataclass(frozen=True)
class RecordNotes:
    """Jobs that had ended before `recording_since` are not announced.

    Those that had ended by `removed_until` are not recorded again.
    """

    recording_since: float | None = None
    removed_until: float = 0.0


def of_job(job: StoredJob) -> JobNotes | None:
    """Return None if no recorder has seen the job. Raises OSError."""
    return files.read(job.path_of(RECORDER_NOTES), JobNotes.parse)


def save_of_job(job: StoredJob, notes: JobNotes) -> None:
    messages = {event: vars(message) for event, message in notes.messages.items()}
    files.write(job.folder / RECORDER_NOTES, {**vars(notes), "messages": messages})


def of_record() -> RecordNotes:
    with files.best_effort():
        notes = files.read(
            files.home() / RECORDER_NOTES, lambda document: checked(RecordNotes, document)
        )
        return notes or RecordNotes()
    return RecordNotes()


def save_of_record(notes: RecordNotes) -> None:
    files.write(files.home() / RECORDER_NOTES, vars(notes))
