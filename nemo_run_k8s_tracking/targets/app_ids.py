"""NeMo Run's app ids and handles. No I/O."""

from __future__ import annotations

from ..kinds import registry
from ..model import Identity
from ..model.errors import UsageError

_MOST_READINGS = 50


def split(handle: str) -> tuple[str | None, str]:
    """Return the scheduler and the app id of `SCHEDULER://SESSION/APP_ID`, or of a bare app id."""
    scheduler, is_handle, rest = handle.partition("://")
    if not is_handle:
        return None, handle
    _session, app_id, *_role = [*rest.split("/"), ""]
    return scheduler, app_id


def readings(handle: str) -> list[Identity]:
    """Return each job that the handle or app id could mean, the likeliest first.

    Names may hold the separator.
    """
    scheduler, app_id = split(handle)
    kinds = [
        kind for kind in registry.KINDS if kind.scheduler and scheduler in (None, kind.scheduler)
    ]
    if not kinds:
        raise UsageError(
            f"NeMo Run's {scheduler} executor is not tracked; use `nemo experiment status`"
        )
    return [identity for kind in kinds for identity in kind.parse_app_id(app_id)][:_MOST_READINGS]


def not_an_app_id(handle: str) -> UsageError:
    return UsageError(
        f"{split(handle)[1]!r} is not an app id; "
        "copy the `Job id` that `nemo experiment status` prints"
    )


def handle_for(scheduler: str | None, app_id: str | None) -> str:
    return f"{scheduler}://nemo_run/{app_id}"
