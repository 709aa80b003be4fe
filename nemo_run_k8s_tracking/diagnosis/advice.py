"""A diagnosis in words, with its category's advice, and whether a relaunch could succeed."""

from __future__ import annotations

from collections.abc import Iterable

from ..model import Diagnosis, Evidence

_MOST_EVIDENCE = 8
_LONGEST_QUOTE = 160

ADVICE: dict[str, tuple[str, bool | None]] = {
    "script_error": ("Fix the script or its input, where the evidence points.", False),
    "import_error": ("Install the module in the image or in `setup`, or fix the import.", False),
    "missing_file": ("Check the path, and that its volume is mounted on every node.", False),
    "permission": ("Give the job's user access to the path, or use another.", False),
    "gpu_out_of_memory": (
        "Use a smaller micro-batch, recompute activations, or spread the model over more GPUs.",
        False,
    ),
    "host_out_of_memory": ("Ask for more memory, or use fewer data loader workers.", False),
    "shared_memory": (
        "Mount a larger /dev/shm (an emptyDir of medium Memory), or use fewer loader workers.",
        False,
    ),
    "disk_full": ("Free some space, keep fewer checkpoints, or ask for a larger volume.", False),
    "nan": (
        "Resume from an earlier checkpoint, and check the data and the learning rate.",
        None,
    ),
    "killed": (
        "Look for who sent the signal: most often the kernel, for lack of memory, or a scheduler.",
        None,
    ),
    "crashed": (
        "Set PYTHONFAULTHANDLER=1 to see where, and check that native libraries match PyTorch.",
        None,
    ),
    "hang": (
        "While it hangs, `nemo-k8s stacks` or `py-spy dump` shows where each rank stands.",
        None,
    ),
    "network": ("Check the network and the far end, then launch again.", True),
    "rendezvous": (
        "Check that every node started, and agrees on the master's address, port and node count.",
        True,
    ),
    "gpu_setup": ("Check the GPUs asked for, and that the image suits the node's driver.", False),
    "gpu_hardware": (
        "Cordon the node, report it, and launch again from the last checkpoint.",
        True,
    ),
    "setup": ("Fix the job's `setup` commands.", False),
    "infrastructure": ("Launch again from the last checkpoint.", True),
    "unknown": ("Read the log around the evidence.", None),
}


def advised(
    category: str,
    summary: str,
    *,
    node: str | None = None,
    rank: int | None = None,
    error: str | None = None,
    evidence: Iterable[Evidence] = (),
) -> Diagnosis:
    advice, retry = ADVICE[category]
    return Diagnosis(
        category=category,
        summary=summary if summary.endswith((".", "?", "!")) else f"{summary}.",
        advice=advice,
        node=node,
        rank=rank,
        error=error,
        evidence=tuple(dict.fromkeys(evidence))[:_MOST_EVIDENCE],
        retry=retry,
    )


def no_failure(summary: str) -> Diagnosis:
    return Diagnosis(category=None, summary=summary, advice="There is nothing to do.")


def who(node: str | None, rank: int | None) -> str:
    if rank is None:
        return f"A process on {node}" if node else "The job"
    return f"Rank {rank} on {node}" if node else f"Rank {rank}"


def quoted(error: str) -> str:
    """Return as much of it as suits a summary."""
    return error.rstrip(":") if len(error) <= _LONGEST_QUOTE else f"{error[:_LONGEST_QUOTE]}..."
