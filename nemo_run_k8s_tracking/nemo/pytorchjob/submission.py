"""One launch: its manifest, and the steps that make a tracked job of it."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace
from typing import Any

import yaml

from ...kinds.query import Access, Query
from ...kube import pods
from ...model import Identity, Json
from ...tracking.tracker import Tracker
from . import creating, workdir
from .settings import Settings

KIND = "pytorchjob"  # It is also the name of the torchx scheduler.


@dataclass(frozen=True)
class Submission:
    settings: Settings
    manifest: Json
    script_in_workdir: str | None = None

    def __str__(self) -> str:
        return yaml.dump(self.manifest, Dumper=_Dumper, sort_keys=False, allow_unicode=True)

    def submit(self, known: Identity | None = None) -> Tracker:
        """Create the job and pin it, with what else is `known` of it."""
        began = time.time()
        query = Query(known or Identity(kind=KIND, cluster=pods.name(self.manifest)), Access())
        api = query.api
        namespace = self.settings.namespace or api.context.namespace
        if self.settings.has_workdir_files:
            creating.rehearse_job(api, namespace, self.manifest)
            workdir.deliver(api, namespace, self.settings, self.manifest, self.script_in_workdir)
        resource = creating.create_job(api, namespace, self.manifest)
        identity = replace(
            query.identity.filled_from(query.seen_in(namespace)),
            uid=pods.uid(resource),
            submitted_at=pods.created(resource),
            launched_after=began,
            launched_before=time.time(),
        )
        tracker = Tracker(replace(query, identity=identity))
        tracker.pin()
        return tracker


class _Dumper(yaml.SafeDumper):
    """Writes scripts as blocks, and the Workers' template in full."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)
