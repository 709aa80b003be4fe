"""The access chart: each level does what it promises, and needs every rule that it has."""

import contextlib
import io
import json
import sysconfig
import tarfile
from pathlib import Path

import pytest

import nemo_run_k8s_tracking
from nemo_run_k8s_tracking import TrackingError, find_job, list_jobs, pod_logs
from nemo_run_k8s_tracking.kube.api import connect
from tests.support.processes import ROOT, eventually, nemo_k8s, run

from . import kubeflow
from .test_states import MISSING_SECRET

# What the library imports, the client's own dependencies included.
DEPENDENCIES = [
    "certifi",
    "charset_normalizer",
    "dateutil",
    "durationpy",
    "idna",
    "kubernetes",
    "oauthlib",
    "platformdirs",
    "requests",
    "requests_oauthlib",
    "six.py",
    "tenacity",
    "urllib3",
    "websocket",
    "yaml",
]


def abilities(kubeconfig, head):
    """Return the names of the things that work."""
    checks = {
        "find": lambda: find_job("train", kubeconfig=kubeconfig),
        "container log": lambda: list(pod_logs(head, kubeconfig=kubeconfig)) == [],
        "why it waits": lambda: (
            "absent" in find_job("stuck", kubeconfig=kubeconfig).status().message
        ),
        "true state": lambda: find_job("train", kubeconfig=kubeconfig).status().confirmed,
        "kubeflow": lambda: (
            {"trainjob", "pytorchjob"} <= {job.kind for job in list_jobs(kubeconfig=kubeconfig)}
        ),
    }
    working = set()
    for name, check in checks.items():
        with contextlib.suppress(TrackingError):
            working |= {name} if check() else set()
    return working


@pytest.mark.parametrize("level", ["read-only", "full"])
def test_each_level_works_and_no_rule_is_spare(ns, level):
    kubeflow.register()
    for kind in ("trainjob", "pytorchjob"):
        kubeflow.StandInJob(ns, kind)
    ns.stand_in(name="stuck", wait=False, **MISSING_SECRET)
    head = ns.stand_in()
    account = ns.account("tracker", level=level, kubeflow=True)
    promised = {"find", "container log", "why it waits", "kubeflow"} | (
        {"true state"} if level == "full" else set()
    )
    eventually(lambda: abilities(account, head) == promised)
    assert nemo_k8s("doctor", "--kubeconfig", account, env={"NEMO_K8S_TRACKING": "0"}).code == 0

    rules = ns.get("role", "tracker")["rules"]
    # Those that name the recorder are tried beside one, in test_recorder.py.
    for rule in [each for each in rules if "resourceNames" not in each]:
        ns.kubectl(
            "patch",
            "role",
            "tracker",
            "--type=merge",
            "-p",
            json.dumps({"rules": [each for each in rules if each != rule]}),
        )
        eventually(lambda: abilities(account, head) < promised, 20)
        ns.kubectl("patch", "role", "tracker", "--type=merge", "-p", json.dumps({"rules": rules}))
        eventually(lambda: abilities(account, head) == promised, 20)

    for target in ("train", "trainjob/t", "pytorchjob/t"):
        assert nemo_k8s("cancel", target, "--kubeconfig", account).code == (
            0 if level == "full" else 1
        )


def test_impersonation_takes_on_that_users_access(ns):
    head = ns.stand_in()
    ns.install("access", "team", {"level": "full", "groups": ["team"]})
    ns.install("access", "ann", {"users": ["ann"]})
    ann = {**ns.administrator, "as": "ann", "as-user-extra": {"example.com/reason": ["on call"]}}
    alone = ns.write_kubeconfig(user=ann)
    in_team = ns.write_kubeconfig(user={**ann, "as-groups": ["other", "team"]})
    eventually(lambda: abilities(in_team, head) == {"find", "container log", "true state"})
    assert abilities(alone, head) == {"find", "container log"}
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    seen = connect(alone, None).call(
        "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review
    )
    assert seen["status"]["userInfo"]["extra"] == ann["as-user-extra"]


def test_only_the_cluster_scope_sees_other_namespaces(ns):
    ns.stand_in(wait=False)
    assert nemo_k8s("ls", "-A", "--kubeconfig", ns.account("near")).code == 1
    try:
        assert (
            ns.name in nemo_k8s("ls", "-A", "--kubeconfig", ns.account("far", scope="cluster")).out
        )
    finally:
        ns.kubectl("delete", "clusterrole,clusterrolebinding", f"{ns.name}:far")


@pytest.mark.parametrize("values", ["level=admin,users={a}", "user={a}", "level=full"])
def test_wrong_values_are_refused(values):
    assert (
        run("helm", "template", ROOT / "charts/access", "--set", "users={a},groups={b}").code == 0
    )
    assert run("helm", "template", ROOT / "charts/access", "--set", values).code == 1


def test_from_inside_a_pod_with_neither_nemo_run_nor_skypilot(ns):
    ns.stand_in("echo hello; sleep 600")
    ns.account("tracker", level="full")
    ns.pod("client", "sleep 600", serviceAccountName="tracker")
    site = Path(sysconfig.get_path("purelib"))
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for package in (
            Path(nemo_run_k8s_tracking.__file__).parent,
            *(site / name for name in DEPENDENCIES),
        ):
            tar.add(
                package,
                package.name,
                filter=lambda each: None if each.name.endswith((".pyc", ".so")) else each,
            )
    ns.await_phase("client", "Running")
    program = (
        "import nemo_run_k8s_tracking as t; job = t.find_job('train'); "
        "print(next(job.logs(follow=True)).text, job.cancel(wait=True).state)"
    )
    done = ns.kubectl(
        "exec",
        "-i",
        "client",
        "--",
        "sh",
        "-c",
        'cd /tmp && tar x && python3 -c "$0"',
        program,
        stdin=archive.getvalue(),
    )
    assert done == b"hello CANCELLED\n"
