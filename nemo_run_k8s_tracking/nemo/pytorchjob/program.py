"""What a pod runs, and the small files that travel with it inside the manifest.

Files go as plain arguments to a few lines of `sh`, which write them and then become the program. So
a job is one object, made by one request, and `kubectl get -o yaml` shows its script. No I/O.
"""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ...model import Json
from ...model.errors import UsageError

# The Master and the Workers each have a copy, and etcd stores 1.5 MiB for an object.
MOST_BYTES = 512 << 10
# Linux starts no program with an argument or a variable of 128 KiB.
_LONGEST_WORD = 127 << 10
_PIECE_CHARACTERS = _LONGEST_WORD // 4


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    env: Mapping[str, str]
    files: Mapping[str, str] = field(default_factory=dict)  # by their paths in the pod
    # For a path in `argv` that the pod may lack: which of the files then stands in for it.
    fallbacks: Mapping[str, str] = field(default_factory=dict)
    # A local script that has to be among the working directory's files.
    script_in_workdir: str | None = None


def container_fields(program: Program) -> Json:
    """Return the container's `command`, `args` and `env`. Raises UsageError."""
    _check(program)
    command, arguments = _with_files(program) if program.files else (program.argv, [])
    return {
        "command": [literal(word) for word in command],
        "args": [literal(word) for word in arguments],
        "env": [{"name": name, "value": literal(value)} for name, value in program.env.items()],
    }


def literal(text: str) -> str:
    """Kubernetes expands `$(NAME)` in commands and variables, and reads `$$` as `$`."""
    return re.sub(r"\$(?=[$(])", "$$", text)


def _with_files(program: Program) -> tuple[Sequence[str], Sequence[str]]:
    steps = ["set -e"]
    pieces: list[str] = []
    for path, text in program.files.items():
        starts = range(0, len(text) or 1, _PIECE_CHARACTERS)
        references = [f'"${{{len(pieces) + number}}}"' for number in range(1, len(starts) + 1)]
        pieces += [text[start : start + _PIECE_CHARACTERS] for start in starts]
        steps += [
            f"mkdir -p {shlex.quote(posixpath.dirname(path))}",
            f"printf %s {' '.join(references)} > {shlex.quote(path)}",
            f"chmod +x {shlex.quote(path)}",
        ]
    steps.append(f"shift {len(pieces)}")
    for path, copy in program.fallbacks.items():
        steps += [
            f"[ -e {shlex.quote(path)} ] || for word do",
            f'  [ "$word" != {shlex.quote(path)} ] || word={shlex.quote(copy)}',
            '  shift; set -- "$@" "$word"',
            "done",
        ]
    steps.append('exec "$@"')
    return ["sh", "-c", "\n".join(steps), "sh"], [*pieces, *program.argv]


def _check(program: Program) -> None:
    if not program.argv:
        raise UsageError("the command is empty")
    words = {f"argument {index}": word for index, word in enumerate(program.argv)}
    words |= {f"the variable {name}": value for name, value in program.env.items()}
    total = sum(_size(posixpath.basename(path), text) for path, text in program.files.items())
    for what, word in words.items():
        size = _size(what, word)
        if size > _LONGEST_WORD:
            raise UsageError(f"{what} is over {_LONGEST_WORD >> 10} KiB; put it in a file")
        total += size
    if total > MOST_BYTES:
        raise too_large()


def too_large() -> UsageError:
    return UsageError(
        f"the task's script, configuration, arguments and variables are over {MOST_BYTES >> 10} "
        "KiB together; send what is large through a packager and workdir_pvc, or in the image"
    )


def _size(what: str, text: str) -> int:
    if re.search("[\0\ud800-\udfff]", text):
        raise UsageError(
            f"{what} is not UTF-8 text, or holds a NUL; "
            "send it as a file through a packager and workdir_pvc, or in the image"
        )
    return len(text.encode())
