"""Notifications from a command that is about to exit, and so has no outbox."""

from __future__ import annotations

import functools
import shlex
from collections.abc import Sequence

from ...archive.notes import Message
from ...model import JobStatus
from ...model.errors import TransientError
from ...streams import notices, retry, scope
from ...tracking.tracker import Tracker
from . import messages
from .receivers import Receiver

_BUDGET = retry.Budget(30)


def tell_of_end(receivers: Sequence[Receiver], tracker: Tracker, end: JobStatus) -> None:
    _send(receivers, messages.ended(_subject(tracker), end))


def tell_of_stall(receivers: Sequence[Receiver], tracker: Tracker, seconds: float) -> None:
    if tracker.last:
        _send(receivers, messages.stalled(_subject(tracker), tracker.last, seconds))


def _subject(tracker: Tracker) -> messages.Subject:
    identity = tracker.inquiry.identity
    if identity.experiment and identity.task:
        target = shlex.join([identity.experiment, "--task", identity.task])
    else:
        target = tracker.inquiry.kind.exact_target(identity)
    if identity.namespace:
        target += f" -n {identity.namespace}"
    return messages.Subject(messages.name_of(identity, str(tracker)), messages.inert(target))


def _send(receivers: Sequence[Receiver], message: Message) -> None:
    """A failure is said, and leaves the exit code to the job."""

    def attempt(receiver: Receiver) -> None:
        if not receiver.send(message):
            raise TransientError(receiver.name)

    def send(receiver: Receiver) -> None:
        try:
            retry.call(functools.partial(attempt, receiver), _BUDGET)
        except TransientError:
            notices.say(f"{receiver.name} did not take the notification; check its URL")

    scope.parallel_map(send, receivers)
