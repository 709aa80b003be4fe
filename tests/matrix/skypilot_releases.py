"""Job tables, log folders, labels and cancel, as each SkyPilot release's own code makes them."""

import json
import shutil
import sys

import pytest

from nemo_run_k8s_tracking import State, find_job

from ..support.fake_objects import SkyCluster
from . import environments

NAME = "A_Long.Experiment_Title_1798188391601110076"
IN_THE_POD = """
import os
from sky.skylet import constants, job_lib

for name in ("fails", "runs"):
    added = job_lib.add_job(name, "1a2b3c4d", "sky-" + name, "1x[CPU:1]")
    job_id, folder = added if isinstance(added, tuple) else \
(added, constants.SKY_LOGS_DIRECTORY + "/sky-" + name)
    job_lib.set_job_started(job_id)
    os.makedirs(os.path.expanduser(folder + "/tasks"))
    print(name, file=open(os.path.expanduser(folder + "/tasks/run.log"), "w"), flush=True)
getattr(job_lib, "set_exit_codes", lambda *_: None)(1, [137, 3])
job_lib.set_status(1, job_lib.JobStatus.FAILED)
"""
# The labels of the release's template, then what its provisioner adds before it creates the pod.
ON_THE_SERVER = f"""
import inspect, json, os, re, sky
from unittest import mock
from sky.provision.kubernetes import instance
from sky.utils import common_utils

label = common_utils.make_cluster_name_on_cloud({NAME!r}, 42)
template = open(os.path.join(os.path.dirname(sky.__file__), \
"templates/kubernetes-ray.yml.j2")).read()
section = template[template.index("available_node_types:") :].partition("\\n      spec:")[0]
labels = dict.fromkeys(\
re.findall(r"(?m)^ +(skypilot-cluster\\S*): ..cluster_name_on_cloud..", section), label)
pod = dict(metadata=dict(labels=labels), \
spec=dict(containers=[dict(name="ray-node", resources=dict())]))

def create(namespace, pod, *_, **__):
    print(json.dumps(pod["metadata"]), flush=True)
    os._exit(0)

instance._create_namespaced_pod_with_retries = create
provider = dict(namespace="ml", context="fake", timeout=1)
config = mock.Mock(count=1, tags=dict(), node_config=pod, provider_config=provider)
given = dict(region="fake", cluster_name={NAME!r}, cluster_name_on_cloud=label, config=config)
instance._create_pods(\
*(given[name] for name in inspect.signature(instance._create_pods).parameters))
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("release", "exit_code"),
    [("==0.9.3", None), ("==0.10.5", None), ("==0.11.2", 3), (">=0.14", 3)],
)
def test_release(api, tmp_path, release, exit_code):
    python = environments.create(
        tmp_path / "venv", sys.executable, f"skypilot[kubernetes]{release}", "greenlet"
    )
    cluster = SkyCluster(api, table=False)
    home = api.home_of(cluster.head)
    shutil.rmtree(home / "sky")
    (home / ".sky/python_path").write_text(str(python))
    variables = {
        "HOME": home,
        "SKYPILOT_USER_ID": "1a2b3c4d",
        "SKYPILOT_DISABLE_USAGE_COLLECTION": 1,
        "KUBECONFIG": api.write_kubeconfig(),
    }
    output = environments.tool(python, "-c", IN_THE_POD + ON_THE_SERVER, **variables)
    made = json.loads(output.splitlines()[-1])
    cluster.head["metadata"] |= {"labels": made["labels"], "annotations": made.get("annotations")}
    # The name's annotation came with the exit codes.
    if exit_code is None:
        assert NAME not in json.dumps(made)
    else:
        assert NAME in json.dumps(made)

    failed = find_job(NAME, 1)
    running = find_job(NAME, 2)
    status = failed.status()
    assert status.state is State.FAILED
    assert status.confirmed is True
    assert status.exit_code == exit_code
    assert [line.text for line in running.logs()] == ["runs"]
    assert running.cancel().state is State.CANCELLED
