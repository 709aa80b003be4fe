"""A kind of job from outside the package: each is a JSON file in the folder that TOY_JOBS names."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from nemo_run_k8s_tracking.kinds.protocols import Kind, Log
from nemo_run_k8s_tracking.kinds.query import ListQuery, LogRequest, Query
from nemo_run_k8s_tracking.model import Chunk, Emit, JobStatus, Origin, State
from nemo_run_k8s_tracking.model.answers import Absent, Answer, Facts, Found, Quality


def _file(name: str) -> Path:
    return Path(os.environ["TOY_JOBS"], f"{name}.json")


def _status(file: Path) -> JobStatus:
    state = State(json.loads(file.read_text())["state"])
    return JobStatus(state=state, confirmed=True, source="folder", kind="toy", cluster=file.stem)


@dataclass(frozen=True)
class ToyLog:
    file: Path

    def read(self, emit: Emit) -> None:
        emit(Chunk(Origin(), json.loads(self.file.read_text())["log"].encode()))


class ToyFolder:
    name = "folder"
    poll_seconds = 0.2
    best_log = Quality.EXACT

    def read_state(self, query: Query) -> Answer[JobStatus]:
        file = _file(query.identity.cluster)
        if not file.exists():
            return Absent(f"there is no {file}")
        facts = Facts(replace(query.identity, uid=str(file)), verified=True)
        return Found(_status(file), facts=facts)

    def open_log(self, query: Query, request: LogRequest) -> Answer[Log]:
        file = _file(query.identity.cluster)
        return Found(ToyLog(file)) if file.exists() else Absent(f"there is no {file}")

    def list_jobs(self, query: ListQuery) -> Answer[Sequence[Found[JobStatus]]]:
        return Found([Found(_status(file)) for file in _file("*").parent.glob("*.json")])


class ToyKind(Kind):
    name = "toy"
    sources = (ToyFolder(),)
