"""`nemo-k8s`: parse, call the API, render."""

from __future__ import annotations

import re
import sys

from ..model.errors import TrackingError
from ..streams import notices
from . import exit_codes


def main() -> None:
    try:
        from .commands import app

        # kubectl's users write `-n=ml`, which Typer would read as the namespace `=ml`.
        app([re.sub(r"^(-[nclo])=(?=.)", r"\1", word) for word in sys.argv[1:]], prog_name="nemo-k8s")
    except TrackingError as error:
        notices.say(str(error))
        sys.exit(exit_codes.for_error(error))
    except KeyboardInterrupt:
        sys.exit(exit_codes.INTERRUPTED)
