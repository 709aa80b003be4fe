"""torchx's states, by their names, which is how NeMo Run stores them."""

from __future__ import annotations

from collections.abc import Sequence

from .status import State

ENDS = {state.name: state for state in State if state.is_terminal}


def of_group(names: Sequence[str]) -> str | None:
    """Return the end of a task that is several apps, or None if one of them has no known end."""
    if not names or any(name not in ENDS for name in names):
        return None
    return next(end for end in ("FAILED", "CANCELLED", "SUCCEEDED") if end in names)
