"""`nemo-k8s prune`."""

from typing import Annotated

from typer import Option

from ...model import times
from ...model.errors import CannotAskError
from ...streams import notices
from .. import output


def prune(
    older_than: Annotated[
        str, Option(metavar="D", help="How long ago a job must have ended, such as 90d.")
    ],
    dry_run: Annotated[bool, Option("--dry-run", help="Remove nothing.")] = False,
) -> None:
    """Remove old finished jobs from the record. Prints their folders."""
    from ...recorder.catalog import Catalog
    from ...recorder.pruning import Limits, Pruner

    limits = Limits(keep_seconds=times.parse_duration(older_than, "--older-than"))
    catalog = Catalog()
    catalog.load()
    pruner = Pruner(catalog, limits)
    chosen = pruner.choose()
    if not dry_run:
        try:
            pruner.remove(chosen)
        except OSError as error:
            raise CannotAskError(f"cannot prune the record: {error}") from None
    output.write(b"".join(bytes(held.job.folder) + b"\n" for held in chosen))
    notices.say(f"{'would remove' if dry_run else 'removed'} {len(chosen)} job(s)")
    if unfinished := sum(not entry.is_done for entry in catalog):
        notices.say(f"{unfinished} job(s) are kept whatever their age, since no end was seen")
