"""Running the programs of `in_pod` in a pod, and reading their messages."""

from __future__ import annotations

import contextlib
import functools
import json
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ...kube import pods
from ...kube.api import Api
from ...kube.exec import CommandFailedError, Process
from ...model import Json
from ...model.errors import CannotAskError, ForbiddenError, RejectedError, TransientError
from ...streams import retry
from .cluster import container_of

# The command is the same every time. The program and the request arrive on stdin, as JSON.
_SHELL = (
    'cd; python=$(cat "${SKY_RUNTIME_DIR:-$HOME}/.sky/python_path" 2>/dev/null); '
    '[ -x "$python" ] || python=python3; exec "$python" "$@"'
)
_LOADER = "import json,sys;m=json.loads(sys.stdin.buffer.readline());g={};exec(m['program'],g);g['main'](m['request'])"
_FLAGS = {"probe": "-ISB", "cancel": "-E"}
_SILENCE_SECONDS = 8
_LONGEST_HEADER = 64 << 20
_PING_SECONDS = 0.4
EXEC_PERMISSION = "get and create on pods/exec"


class NoPythonError(CannotAskError):
    """The container has no shell or no Python, so SkyPilot has not run in it."""


@functools.cache
def _program(name: str) -> str:
    return (Path(__file__).parent / "in_pod" / f"{name}.py").read_text()


def messages(
    api: Api, pod: Json, request: Json, *, program: str = "probe", finish: Callable[[], bool] = lambda: False
) -> Iterator[tuple[Json, bytes]]:
    """Make one attempt, and yield each message with its payload. A long payload comes in parts."""
    name, command = pods.name(pod), ["sh", "-c", _SHELL, "sh", _FLAGS[program], "-c", _LOADER]
    try:
        with contextlib.closing(
            Process(api, pod["metadata"]["namespace"], name, container_of(pod), command)
        ) as process:
            process.write(json.dumps({"program": _program(program), "request": request}).encode() + b"\n")
            pinged = time.monotonic()
            for message in parse(process.output(_SILENCE_SECONDS)):
                yield message
                if time.monotonic() - pinged > _PING_SECONDS:
                    process.write(b"f" if finish() else b".")
                    pinged = time.monotonic()
    except ForbiddenError:
        where = f"namespace {pod['metadata']['namespace']!r} of context {api.context.name!r}"
        raise ForbiddenError(f"exec is forbidden in {where}; ask for {EXEC_PERMISSION}") from None
    except RejectedError as error:
        # Unless an admission policy has denied it, the container stopped after the pod was read.
        refusal = ForbiddenError if "denied" in str(error) else TransientError
        raise refusal(f"cannot exec in pod {name}: {error}") from None
    except CommandFailedError as error:
        if error.exit_code in (None, 126, 127):
            raise NoPythonError(f"pod {name} has no Python") from None
        failure = CannotAskError if error.exit_code == 1 else TransientError
        raise failure(f"the {program} program failed in pod {name}: {error}") from None


def ask(api: Api, pod: Json, request: Json, budget: retry.Budget) -> Json:
    """Return the probe's one answer."""

    def attempt() -> Json:
        answers = list(messages(api, pod, request))
        if not answers:
            raise TransientError(f"pod {pods.name(pod)} gave no answer")
        return answers[0][0]

    return retry.call(attempt, budget)


def parse(frames: Iterable[bytes]) -> Iterator[tuple[Json, bytes]]:
    """Split a stream, cut anywhere, into messages. No I/O."""
    header: Json = {}
    held, owed = b"", 0
    for frame in frames:
        while frame:
            if owed:
                payload, frame = frame[:owed], frame[owed:]
                owed -= len(payload)
                yield header, payload
                continue
            line, newline, frame = frame.partition(b"\n")
            held += line
            if newline or len(held) > _LONGEST_HEADER:
                try:
                    header = json.loads(held)
                    held, owed = b"", int(header["size"])
                except (ValueError, KeyError, TypeError):
                    raise CannotAskError(f"the pod's Python printed something unexpected: {held[:80]!r}") from None
                if not owed:
                    yield header, b""
