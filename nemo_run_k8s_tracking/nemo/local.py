"""A local API server's database, which stock NeMo Run reads even while that server is stopped."""

from __future__ import annotations

import contextlib

from ..identity import POD_TABLE_SLACK, Match, SeenJob, match
from ..model import Identity
from ..skyserver import endpoint

SCHEDULER = "skypilot"  # the one whose stock code reads it


def knows_cluster(job: Identity) -> bool:
    if (endpoint.configured() or job.endpoint) not in (None, endpoint.local()):
        return False
    with contextlib.suppress(Exception):
        from sky import global_user_state

        return global_user_state.get_handle_from_cluster_name(job.cluster) is not None
    return False


def holds_another_launch(job: Identity) -> bool:
    """Stock NeMo Run goes by the cluster's name and the job's id, which a later launch has too."""
    with contextlib.suppress(Exception):
        from sky import core

        table = [
            SeenJob(
                job_id=row["job_id"],
                name=row["job_name"],
                submitted_at=row["submitted_at"],
                slack=POD_TABLE_SLACK,
            )
            for row in core.queue(job.cluster, all_users=True)
        ]
        return all(match(job, seen) is Match.OTHER for seen in table)
    return False
