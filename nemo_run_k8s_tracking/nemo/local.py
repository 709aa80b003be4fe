"""The database of a local API server, which stock NeMo Run reads rightly even while that server is stopped."""

from __future__ import annotations

import contextlib

from ..model import Pin
from ..sources.base import SKYPILOT
from ..sources.server import endpoint
from ..sources.skypilot import rows


def knows_cluster(pin: Pin) -> bool:
    if pin.kind != SKYPILOT or (endpoint.configured() or pin.endpoint) not in (None, endpoint.local()):
        return False
    with contextlib.suppress(Exception):
        from sky import global_user_state

        return global_user_state.get_handle_from_cluster_name(pin.cluster) is not None
    return False


def holds_another_launch(pin: Pin) -> bool:
    """Stock NeMo Run goes by the cluster's name and the job's id, which a later launch has too."""
    with contextlib.suppress(Exception):
        from sky import core

        table = [
            rows.Row(each["job_id"], "", each["job_name"], each["submitted_at"])
            for each in core.queue(pin.cluster, all_users=True)
        ]
        return not any(rows.is_pinned(row, pin, 0, rows.CLOCK_SKEW) for row in table)
    return False
