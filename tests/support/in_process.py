"""Commands in the test's own process, where starting Python for each would be most of the time."""

from __future__ import annotations

import io
import sys

import pytest

from nemo_run_k8s_tracking.cli import main

from .processes import Result


def nemo_k8s(*arguments: object, encoding: str = "utf-8") -> Result:
    stdout = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    stderr = io.StringIO()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["nemo-k8s", *map(str, arguments)])
        patch.setattr(sys, "stdout", stdout)
        patch.setattr(sys, "stderr", stderr)
        patch.setattr("nemo_run_k8s_tracking.cli.output.exit_when_stdout_closes", lambda: None)
        with pytest.raises(SystemExit) as exited:
            main()
    return Result(exited.value.code, stdout.buffer.getvalue(), stderr.getvalue())
