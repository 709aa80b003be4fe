"""Checks of everything that tracking rests on. Each one that fails names its fix."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ..archive import files
from ..kinds import registry
from ..kinds.protocols import Permission
from ..kinds.query import Access
from ..kube.api import Api, valid_name
from ..model import times
from ..model.errors import NotConfiguredError, TrackingError
from ..streams import retry
from ..tracking.recorded import locating

OK = "ok"
NOTE = "note"
FAIL = "FAIL"

_IMPORT_SECONDS = 120
_RECORDER_LAG_SECONDS = 30
_HOOK_TEST = """
import sys
hook = sys.modules.get("nemo_run_k8s_tracking.nemo.hook")
if not hook or hook.is_disabled():
    print("off" if hook else "absent")
else:
    import nemo_run
    print("on" if hasattr(nemo_run.SkypilotExecutor.status, "__wrapped__") else "refused")
"""


class Check(NamedTuple):
    result: str
    subject: str
    detail: str


_PERMISSIONS = [
    Permission(("list", "get"), "pods", "no job can be found", vital=True),
    Permission(("get",), "pods/log", "container logs cannot be read", vital=True),
    Permission(
        ("get", "create"),
        "pods/exec",
        "states are inferred, and exact logs and cancel need SkyPilot's server",
    ),
    Permission(("watch",), "pods", "a wait polls, and sees a pod's death later"),
    Permission(("list",), "events", "some waits go unexplained"),
]


def run(access: Access) -> Iterator[Check]:
    recorder = _recorder(access)
    yield from _kubernetes(access, has_recorder=recorder.result == OK)
    yield from _server(access)
    yield recorder
    yield from _record()
    yield from _versions()
    yield from _hook()


def _kubernetes(access: Access, has_recorder: bool) -> Iterator[Check]:
    subject = "kubeconfig"
    try:
        api = access.api()
        namespace = valid_name(access.namespace or api.context.namespace, "namespace")
        yield Check(OK, subject, f"context {api.context.name}, namespace {namespace}")
        subject = "Kubernetes"
        yield Check(
            OK,
            subject,
            f"{api.get('/version', retry.BRIEF).get('gitVersion')} at {api.context.server}",
        )
        subject = "permissions"
        for permission in _PERMISSIONS + [
            each for kind in registry.KINDS for each in kind.permissions(api)
        ]:
            is_vital = permission.vital and not has_recorder
            yield _permission(api, namespace, replace(permission, vital=is_vital))
    except TrackingError as error:
        yield Check(FAIL, subject, str(error))


def _permission(api: Api, namespace: str, permission: Permission) -> Check:
    missing = [
        verb for verb in permission.verbs if not _is_allowed(api, namespace, verb, permission)
    ]
    if not missing:
        return Check(OK, permission.resource, ", ".join(permission.verbs))
    fix = f"ask for {' and '.join(missing)} in {namespace}; without that, {permission.without}"
    return Check(FAIL if permission.vital else NOTE, permission.resource, fix)


def _is_allowed(api: Api, namespace: str, verb: str, permission: Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = {
        "namespace": namespace,
        "verb": verb,
        "group": permission.group,
        "resource": resource,
        "subresource": subresource,
    }
    reviews = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    review = api.call("POST", reviews, {"spec": {"resourceAttributes": attributes}})
    return bool(review["status"]["allowed"])


def _server(access: Access) -> Iterator[Check]:
    server = access.server()
    try:
        server.call("clusters", names=["nemo-k8s-doctor"])
        yield Check(OK, "SkyPilot", f"the server at {server} answers")
    except NotConfiguredError as error:
        yield Check(NOTE, "SkyPilot", f"no server: {error}")
    except TrackingError as error:
        yield Check(NOTE, "SkyPilot", f"{error}. Kubernetes is asked instead")


def _recorder(access: Access) -> Check:
    try:
        recorder = locating.locate(access)
        info = recorder.info(retry.BRIEF)
    except NotConfiguredError as error:
        return Check(NOTE, "recorder", f"none: {error}")
    except TrackingError as error:
        return Check(FAIL, "recorder", str(error))
    detail = f"{recorder} has {info.jobs:,} job(s), and is {times.age(info.behind_seconds)} behind"
    if info.is_volume_full:
        return Check(FAIL, "recorder", f"{detail}. Its volume is full, so it copies no logs")
    if not info.is_ready or info.behind_seconds > _RECORDER_LAG_SECONDS:
        return Check(NOTE, "recorder", f"{detail}; its own log says why")
    return Check(OK, "recorder", detail)


def _record() -> Iterator[Check]:
    try:
        files.make_folder(files.home())
        with tempfile.TemporaryFile(dir=files.home()):
            yield Check(OK, "record", str(files.home()))
    except OSError as error:
        yield Check(
            FAIL, "record", f"cannot write in {files.home()} ({error.strerror}); set NEMO_K8S_HOME"
        )


def _versions() -> Iterator[Check]:
    found = [f"Python {sys.version.split()[0]}"]
    for name in ("nemo-run-k8s-tracking", "kubernetes", "nemo-run", "skypilot"):
        found += [f"{name} {each.version}" for each in importlib.metadata.distributions(name=name)][
            :1
        ]
    yield Check(OK, "versions", ", ".join(found))


def _hook() -> Iterator[Check]:
    if not (importlib.util.find_spec("nemo_run") and importlib.util.find_spec("sky")):
        yield Check(
            NOTE,
            "NeMo Run",
            "not installed here with SkyPilot; install the [nemo] extra where you launch",
        )
        return
    try:  # in a new interpreter, as a user's script would be
        done = subprocess.run(
            [sys.executable, "-c", _HOOK_TEST],
            capture_output=True,
            text=True,
            timeout=_IMPORT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        yield Check(FAIL, "NeMo Run", f"`import nemo_run` did not finish in {_IMPORT_SECONDS} s")
        return
    errors = done.stderr.splitlines()
    cause = " ".join([line for line in errors if line.startswith("nemo-k8s:")] or errors[-1:])
    result, detail = {
        "on": (OK, "the hook is active"),
        "off": (NOTE, "tracking is turned off; unset NEMO_K8S_TRACKING"),
        "absent": (
            FAIL,
            "the hook's .pth file did not run; reinstall, or call nemo_run_k8s_tracking.install()",
        ),
    }.get(
        done.stdout.strip().rpartition("\n")[2],
        (FAIL, f"{cause}. Reinstall with the [nemo] extra and its pins"),
    )
    yield Check(result, "NeMo Run", detail)
