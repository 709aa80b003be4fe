"""`nemo-k8s`: parse, call the API, render."""

from __future__ import annotations

import sys

from .. import notices
from ..errors import TrackingError
from . import exit_codes


def main() -> None:
    try:
        from .commands import app

        app(prog_name="nemo-k8s")
    except TrackingError as error:
        notices.say(str(error))
        sys.exit(exit_codes.for_error(error))
    except KeyboardInterrupt:
        sys.exit(exit_codes.INTERRUPTED)
