"""Checks of everything that tracking rests on. Each one that fails names its fix."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from ..archive import files, store
from ..kube import kubeconfig
from ..kube.api import Api, valid_name
from ..model.errors import NotConfiguredError, TrackingError
from ..sources.base import Where
from ..sources.kubeflow.kinds import KINDS
from ..sources.kubeflow.listing import installed
from ..sources.server.client import Server
from ..streams import retry
from . import screens

OK, NOTE, FAIL = "ok", "note", "FAIL"
_STYLES = {OK: "green", NOTE: "yellow", FAIL: "bold red"}
_IMPORT_SECONDS = 120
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


class Need(NamedTuple):
    verbs: tuple[str, ...]
    resource: str
    result: str
    without: str
    group: str = ""


_NEEDS = [
    Need(("list", "get"), "pods", FAIL, "no job can be found"),
    Need(("get",), "pods/log", FAIL, "container logs cannot be read"),
    Need(("get", "create"), "pods/exec", NOTE, "states are inferred, and exact logs and cancel need SkyPilot's server"),
    Need(("list",), "events", NOTE, "some waits go unexplained"),
]


def run(where: Where) -> bool:
    """Print the checks, and return whether none failed."""
    healthy = True
    for group in (_kubernetes(where), _server(), _record(), _versions(), _hook()):
        for check in group:
            screens.check(screens.text(check.result, _STYLES[check.result]), check.subject, check.detail)
            healthy &= check.result != FAIL
    return healthy


def _kubernetes(where: Where) -> Iterator[Check]:
    subject = "kubeconfig"
    try:
        api = Api(kubeconfig.load(where.kubeconfig, where.context))
        namespace = valid_name(where.namespace or api.context.namespace, "namespace")
        yield Check(OK, subject, f"context {api.context.name}, namespace {namespace}")
        subject = "Kubernetes"
        yield Check(OK, subject, f"{api.get('/version', retry.BRIEF).get('gitVersion')} at {api.context.server}")
        subject = "permissions"
        needs = _NEEDS + [
            Need(
                ("get", "list", "delete"),
                f"{kind.name}s",
                NOTE,
                "they cannot be fully tracked",
                kind.group.partition("/")[0],
            )
            for kind in KINDS.values()
            if installed(api, kind)
        ]
        for need in needs:
            if missing := [verb for verb in need.verbs if not _allowed(api, namespace, verb, need)]:
                yield Check(
                    need.result,
                    need.resource,
                    f"ask for {' and '.join(missing)} in {namespace}; without that, {need.without}",
                )
            else:
                yield Check(OK, need.resource, ", ".join(need.verbs))
    except TrackingError as error:
        yield Check(FAIL, subject, str(error))


def _allowed(api: Api, namespace: str, verb: str, need: Need) -> bool:
    resource, _, subresource = need.resource.partition("/")
    attributes = {
        "namespace": namespace,
        "verb": verb,
        "group": need.group,
        "resource": resource,
        "subresource": subresource,
    }
    review = api.call(
        "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": {"resourceAttributes": attributes}}
    )
    return bool(review["status"]["allowed"])


def _server() -> Iterator[Check]:
    server = Server.at(None)
    try:
        server.call("label", cluster="nemo-k8s-doctor")
        yield Check(OK, "SkyPilot", f"the server at {server} answers")
    except NotConfiguredError as error:
        yield Check(NOTE, "SkyPilot", f"no server: {error}")
    except TrackingError as error:
        yield Check(NOTE, "SkyPilot", f"{error}. Kubernetes is asked instead")


def _record() -> Iterator[Check]:
    try:
        files.make_folder(store.home())
        with tempfile.TemporaryFile(dir=store.home()):
            yield Check(OK, "record", str(store.home()))
    except OSError as error:
        yield Check(FAIL, "record", f"cannot write in {store.home()} ({error.strerror}); set NEMO_K8S_HOME")


def _versions() -> Iterator[Check]:
    found = [f"Python {sys.version.split()[0]}"]
    for name in ("nemo-run-k8s-tracking", "kubernetes", "nemo-run", "skypilot"):
        found += [f"{name} {each.version}" for each in importlib.metadata.distributions(name=name)][:1]
    yield Check(OK, "versions", ", ".join(found))


def _hook() -> Iterator[Check]:
    if not (importlib.util.find_spec("nemo_run") and importlib.util.find_spec("sky")):
        yield Check(NOTE, "NeMo Run", "not installed here with SkyPilot; install the [nemo] extra where you launch")
        return
    try:  # in a new interpreter, as a user's script would be
        done = subprocess.run(
            [sys.executable, "-c", _HOOK_TEST], capture_output=True, text=True, timeout=_IMPORT_SECONDS
        )
    except subprocess.TimeoutExpired:
        yield Check(FAIL, "NeMo Run", f"`import nemo_run` did not finish in {_IMPORT_SECONDS} s")
        return
    errors = done.stderr.splitlines()
    cause = " ".join([line for line in errors if line.startswith("nemo-k8s:")] or errors[-1:])
    result, detail = {
        "on": (OK, "the hook is active"),
        "off": (NOTE, "tracking is turned off; unset NEMO_K8S_TRACKING"),
        "absent": (FAIL, "the hook's .pth file did not run; reinstall, or call nemo_run_k8s_tracking.install()"),
    }.get(done.stdout.strip().rpartition("\n")[2], (FAIL, f"{cause}. Reinstall with the [nemo] extra and its pins"))
    yield Check(result, "NeMo Run", detail)
