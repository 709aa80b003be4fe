"""From the command that NeMo Run has made of a task to a program that a pod can run.

NeMo Run's command names files on this machine, and is quoted for a shell if it is torchrun's. So
the files are read, the paths are changed to the pod's, and the quotes are taken off.
"""

from __future__ import annotations

import base64
import os
import shlex
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...model.errors import UsageError
from .program import MOST_BYTES, Program, too_large
from .settings import Settings

POD_TEMP = "/tmp"  # Any user can write there.

_PARTIAL_RUNNER = ["-m", "nemo_run.core.runners.fdl_runner"]
# Without these, torchrun reads the operator's PET_MASTER_ADDR, PET_MASTER_PORT and PET_NODE_RANK.
_RENDEZVOUS_FLAGS = ("--rdzv-backend", "--rdzv-endpoint", "--rdzv-id", "--node-rank")


def program_of(role: Any, settings: Settings, job_name: str) -> Program:
    """Raises UsageError if a file that the task needs cannot be delivered."""
    env = {name: str(value) for name, value in (settings.env_vars | role.env).items()}
    task = [str(word) for word in role.args]
    launcher = [role.entrypoint]
    if settings.uses_torchrun:
        flags, task = _split_torchrun(task)
        launcher += flags

    folder = f"{POD_TEMP}/{job_name}"
    program = Program(task, env)
    if task[:2] == _PARTIAL_RUNNER and os.path.isfile(task[-1]):
        program = _of_partial(program, settings, folder)
    elif task:
        program = _of_script(program, settings, folder, role.name)

    words = program.argv
    if settings.uses_torchrun:
        # It fills in ${local_rank} with string.Template, which also reads `$$` as `$`.
        words = [word.replace("$$", "$$$$") for word in words]
    return replace(program, argv=[*launcher, *words])


def _split_torchrun(quoted: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the flags to keep, and what torchrun is to run."""
    words = ["".join(shlex.split(word)) for word in quoted]
    flags = []
    while words[0].startswith("--"):
        flag = words.pop(0)
        value = [] if flag == "--no-python" else [words.pop(0)]
        if flag not in _RENDEZVOUS_FLAGS:
            flags += [flag, *value]
    return flags, words


def _of_partial(program: Program, settings: Settings, folder: str) -> Program:
    """NeMo Run's runner looks for the launching script three levels above the configuration."""
    *runner, local_path = program.argv
    configuration = _read(Path(local_path))
    pod_path = f"{folder}/task/configs/fn_or_script"
    files = {pod_path: configuration}
    if b'"__main__"' in zlib.decompress(base64.urlsafe_b64decode(configuration)):
        main = Path(settings.experiment_dir, "__main__.py")
        if not (main.is_file() and main.stat().st_size):
            raise UsageError(
                "the task uses code from __main__, which has no source file here; "
                "move that code to a module, or launch from a script"
            )
        files[f"{folder}/__main__.py"] = _read(main)
    return replace(program, argv=[*runner, pod_path], files=files)


def _of_script(program: Program, settings: Settings, folder: str, task_name: str) -> Program:
    script, *arguments = program.argv

    inline = Path(settings.job_dir, "scripts", f"{task_name}.sh")
    # With torchrun, NeMo Run 0.7 leaves the path of an inline script empty.
    if script in ("", f"/nemo_run/scripts/{inline.name}") and os.path.isfile(inline):
        copy = f"{folder}/inline.sh"
        return replace(program, argv=[copy, *arguments], files={copy: _read(inline)})

    if in_workdir := _path_in_workdir(script, settings):
        return replace(program, argv=[in_workdir, *arguments], script_in_workdir=in_workdir)
    if not os.path.isfile(script) or _is_a_system_program(script):
        return program  # It is the image's, or a volume's.
    copy = f"{folder}/{os.path.basename(script)}"
    program = replace(program, files={copy: _read(Path(script))})
    if os.path.isabs(script):
        # An image or a shared volume may have it too, and there its neighbours are beside it.
        return replace(program, fallbacks={script: copy})
    return replace(program, argv=[copy, *arguments])


def _path_in_workdir(script: str, settings: Settings) -> str | None:
    """Return where the working directory should have a local script."""
    if settings.workdir_local_path:
        root = os.path.abspath(settings.workdir_local_path)
        if os.path.isfile(script) and Path(os.path.abspath(script)).is_relative_to(root):
            return os.path.relpath(script, root)
    is_packaged = settings.has_workdir_files and os.path.isfile(script)
    return script if is_packaged and not os.path.isabs(script) else None


def _is_a_system_program(script: str) -> bool:
    return os.path.isabs(script) and b"\0" in _start_of(Path(script))


def _read(file: Path) -> str:
    """Bytes that are not UTF-8 are kept apart, for `program` to refuse."""
    data = _start_of(file)
    if len(data) > MOST_BYTES:
        raise too_large()
    return data.decode(errors="surrogateescape")


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise UsageError(f"cannot read {file} to send it to the pods: {error.strerror}") from None
