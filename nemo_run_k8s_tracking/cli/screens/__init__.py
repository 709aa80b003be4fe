"""What people see.

Rich takes a while to import, so a command imports this only when it has a screen to show.
"""

from .doctor import check
from .live import live_state, progress_bar
from .status import last_lines, status
from .why import diagnosis, evidence

__all__ = [
    "check",
    "diagnosis",
    "evidence",
    "last_lines",
    "live_state",
    "progress_bar",
    "status",
]
