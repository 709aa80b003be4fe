"""The jobs that this process has been asked about, as NeMo Run may see them: with no exception, and no hasty end."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..archive.store import best_effort
from ..model import GONE, JobStatus, Origin, Pin, State
from ..model.errors import TrackingError
from ..sources.base import SERVER, LogRequest, Subject, Where
from ..sources.server import endpoint
from ..streams import lines, notices
from ..streams.channel import Channel
from ..targets import handles
from ..targets.experiments import Experiment
from ..targets.recorded import for_app
from ..tracking import logs
from ..tracking.tracker import Tracker
from . import local

_MEMORY_SECONDS = 5.0  # NeMo Run asks several times in a row for one line of its table.
_PIN_AT_EXIT_SECONDS = 10.0
_STALLED_LOG_SECONDS = 300.0

_apps: dict[str, App] = {}
_lock = threading.Lock()


class App:
    def __init__(self, tracker: Tracker) -> None:
        self.tracker = tracker
        self._memory: tuple[float, JobStatus] | None = None  # an answer to repeat, and until when
        self._printers: set[threading.Thread] = set()
        self._printed_at = 0.0
        self._in_company = False
        self._had_endpoint = bool(endpoint.configured())

    @property
    def is_outdated(self) -> bool:
        """Whether nothing has answered, and an endpoint has been set since, as the warning advised."""
        return not (self.tracker.last or self._had_endpoint or self._printers) and bool(endpoint.configured())

    @property
    def is_stock_business(self) -> bool:
        return local.knows_cluster(self.tracker.subject.pin)

    @property
    def needs_stock(self) -> bool:
        return self.is_stock_business and not self.status().source

    def status(self) -> JobStatus:
        """Return the state, which is UNKNOWN with no source while none answers."""
        tracker = self.tracker
        if end := tracker.recorded_end():
            return end
        if self._memory and time.monotonic() < self._memory[0]:
            return self._memory[1]
        try:
            status = tracker.settled(tracker.read())
        except Exception as error:
            status = JobStatus(state=State.UNKNOWN, reason="CannotAsk", message=str(error))
            if not self.is_stock_business:
                tracker.report_outage(error)
            elif local.holds_another_launch(tracker.subject.pin):
                message = "The job is gone, outcome not seen: its cluster has been launched again."
                status = replace(status, source=SERVER, reason=GONE, message=message)
            self._memory = time.monotonic() + _MEMORY_SECONDS, status
        with reporting(f"cannot keep the log of {tracker}"):
            logs.keep_tail(tracker)
        return status

    def wait(self) -> None:
        """Return when the job has ended or is gone, and its log is printed. NeMo Run then starts the next task."""
        end = self.tracker.recorded_end()
        if not end and self.is_stock_business and (status := self.status()).finished:
            end = status
        while not end:
            try:
                end = self.tracker.wait(persistent=True)
            except Exception as error:
                self.tracker.report_outage(error)
                time.sleep(_MEMORY_SECONDS)
        self._printed_at = time.monotonic()
        while self._printers and time.monotonic() - self._printed_at < _STALLED_LOG_SECONDS:
            time.sleep(0.05)
        self._memory = time.monotonic() + _MEMORY_SECONDS, end  # The end that NeMo Run is told is the one waited for.

    def text(
        self,
        regex: str | None,
        follow: bool,
        persistent: bool = False,
        prefix: Callable[[Origin], bytes] = lines.node_prefix,
    ) -> Iterator[bytes]:
        pattern = None if regex is None else lines.compile_pattern(regex, "regex")
        printer, request = lines.Printer(prefix), LogRequest(follow=follow)
        channel = Channel(lambda emit: logs.read(self.tracker, request, emit, persistent=persistent))
        for chunk in lines.matching(channel, pattern) if pattern else channel:
            yield printer.render(chunk)

    def print_log(self, regex: str | None = None, persistent: bool = False) -> None:
        self._printers.add(threading.current_thread())
        printing = [app for app in list(_apps.values()) if app._printers]
        for app in printing:
            app._in_company |= len(printing) > 1
        try:
            with reporting(f"cannot show the log of {self.tracker}"), contextlib.suppress(BrokenPipeError):
                for data in self.text(regex, follow=True, persistent=persistent, prefix=self._prefix):
                    _write(data)
                    self._printed_at = time.monotonic()
        finally:
            self._printers.discard(threading.current_thread())

    def _prefix(self, origin: Origin) -> bytes:
        """Tasks that run side by side share one stdout, so their lines name the task as well as the node."""
        names = [self.tracker.subject.pin.task if self._in_company else None, origin.node]
        return lines.node_prefix(replace(origin, node="/".join(filter(None, names))))


def _write(data: bytes) -> None:
    # In a notebook, or under Rich's live display, stdout is a stand-in that takes text.
    if (real := sys.__stdout__) and sys.stdout is real:
        real.flush()
        real.buffer.write(data)
    else:
        sys.stdout.write(data.decode(errors="replace"))
    sys.stdout.flush()


@contextlib.contextmanager
def reporting(what: str) -> Iterator[None]:
    """Say what went wrong. An exception would end NeMo Run's wait, and so start the next task."""
    try:
        yield
    except TrackingError as error:
        notices.say(str(error) if str(error).startswith("cannot") else f"{what}: {error}")
    except Exception as error:
        notices.say(f"{what}: {error!r}")


def get(handle: str, experiment: Experiment | None = None) -> App:
    """Return the app of a handle or app id. Raises UsageError if it is neither."""
    app_id = handles.split(handle)[1]
    with _lock:
        known = _apps.get(app_id)
        if not known or known.is_outdated or (experiment and known.tracker.subject.pin.experiment != experiment.id):
            _apps[app_id] = App(for_app(handle, Where(), experiment))
        return _apps[app_id]


def pin_at_launch(handle: str, experiment: Experiment, began: float) -> None:
    """Store what is known now, and learn the rest beside the launch, which must not be held up."""
    address = endpoint.configured()
    pin: Pin = replace(
        handles.pin_for(handle),
        experiment=experiment.id,
        folder=os.path.abspath(experiment.folder),
        launched_after=began,
        launched_before=time.time(),
        endpoint=address and endpoint.without_credentials(address),
    )
    tracker = Tracker(Subject(pin, Where()))
    with _lock:
        _apps[handles.split(handle)[1]] = App(tracker)
    with best_effort():
        tracker.open_record()

    def pin_down() -> None:
        with reporting(f"cannot pin {tracker}"):
            tracker.pin_down()

    thread = threading.Thread(target=pin_down, name="nemo-k8s", daemon=True)
    thread.start()
    deadline = time.monotonic() + _PIN_AT_EXIT_SECONDS
    atexit.register(lambda: thread.join(max(0, deadline - time.monotonic())))
