"""`nemo-k8s`: parse, call the API, render."""

from __future__ import annotations

import atexit
import gc
import io
import re
import resource
import sys

from ..model.errors import TrackingError
from ..streams import notices
from . import exit_codes, wrapping

_OPEN_FILES = 10_240


def main() -> None:
    try:
        _prepare_process()
        from .commands import app

        # kubectl's users write `-n=ml`, which Typer would read as the namespace `=ml`.
        app(
            [re.sub(r"^(-[nclo])=(?=.)", r"\1", word) for word in sys.argv[1:]],
            prog_name="nemo-k8s",
        )
    except TrackingError as error:
        notices.say(str(error))
        sys.exit(exit_codes.for_error(error))
    except KeyboardInterrupt:
        sys.exit(exit_codes.INTERRUPTED)


def _prepare_process() -> None:
    # Collecting the client's thousands of classes at exit would take a fifth of a `status`.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Names and logs may hold what its encoding cannot.
        sys.stdout.reconfigure(errors="backslashreplace")
    wrapping.wrap_notices_on_a_terminal()
    # A follower has a connection for each node, and macOS allows only 256 files unasked.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
