"""Running a command on a terminal of its own, and answering its prompt."""

from __future__ import annotations

import contextlib
import os
import pty
import subprocess
import sys

from .processes import Running

# Opening a terminal makes it the controlling one of a new session. macOS has to be asked.
_TAKE_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(1, termios.TIOCSCTTY, 0)
os.execvp(sys.argv[1], sys.argv[1:])
"""


def answer_prompt(
    command: list[str], prompt: str, reply: str, *, stdin_is_terminal: bool
) -> tuple[int, str]:
    """Return the exit code, and all that the terminal showed."""
    ours, theirs = pty.openpty()
    shown = b""
    with (
        open(ours, "r+b", buffering=0) as terminal,
        subprocess.Popen(
            [sys.executable, "-Sc", _TAKE_TERMINAL, *command],
            stdin=theirs if stdin_is_terminal else subprocess.DEVNULL,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
        ) as process,
    ):
        os.close(theirs)
        with contextlib.suppress(OSError):  # which is how Linux ends a terminal's output
            while data := terminal.read(4096):
                shown += data
                if shown.endswith(prompt.encode()):
                    terminal.write(f"{reply}\n".encode())
    return process.returncode, shown.decode()


def on_a_terminal(*command: object, columns: int = 80, **env: str) -> Running:
    """Start it on a terminal of 24 lines, all of whose output is the result's stdout."""
    program = "import pty, sys; pty.spawn(sys.argv[1:])"
    size = {"COLUMNS": str(columns), "LINES": "24", "TERM": "xterm"}
    return Running("python", "-c", program, *command, env=size | env)
