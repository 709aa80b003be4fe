"""Job tables, log folders, labels and cancel, as each SkyPilot release's own code makes them."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

from nemo_run_k8s_tracking import State, find_job

from ..support.fake_objects import SkyCluster
from . import environments

NAME = "A_Long.Experiment_Title_1798188391601110076"
IN_THE_POD = f"""
import json, os, sky
from sky.skylet import constants, job_lib
from sky.utils import common_utils

for name in ("fails", "runs"):
    added = job_lib.add_job(name, "1a2b3c4d", "sky-" + name, "1x[CPU:1]")
    job_id, folder = added if isinstance(added, tuple) else (added, constants.SKY_LOGS_DIRECTORY + "/sky-" + name)
    job_lib.set_job_started(job_id)
    os.makedirs(os.path.expanduser(folder + "/tasks"))
    print(name, file=open(os.path.expanduser(folder + "/tasks/run.log"), "w"), flush=True)
getattr(job_lib, "set_exit_codes", lambda *_: None)(1, [137, 3])
job_lib.set_status(1, job_lib.JobStatus.FAILED)
print(json.dumps([common_utils.make_cluster_name_on_cloud({NAME!r}, 42), os.path.dirname(sky.__file__)]))
"""


def rendered_names(template, section):
    """Return the keys that the release's pod template sets to the cluster's name, in labels or annotations."""
    metadata = template[template.index("available_node_types:") :].partition("\n      spec:")[0]
    block = re.search(rf"\n {{8}}{section}:\n((?: {{9,}}.*\n|\n| *\{{%.*\n)*)", metadata)[1]
    return re.findall(r"(?m)^ +(skypilot-cluster[\w-]*): ", block)


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("release", "exit_code"), [("==0.9.3", None), ("==0.10.5", None), ("==0.11.2", 3), (">=0.14", 3)]
)
def test_release(api, tmp_path, release, exit_code):
    python = environments.create(tmp_path / "venv", sys.executable, f"skypilot{release}")
    cluster = SkyCluster(api, table=False)
    home = api.home_of(cluster.head)
    shutil.rmtree(home / "sky")
    (home / ".sky/python_path").write_text(str(python))
    printed = environments.tool(
        python, "-c", IN_THE_POD, HOME=home, SKYPILOT_USER_ID="1a2b3c4d", SKYPILOT_DISABLE_USAGE_COLLECTION=1
    )
    label, package = json.loads(printed.splitlines()[-1])

    template = Path(package, "templates/kubernetes-ray.yml.j2").read_text()
    cluster.head["metadata"]["labels"] = dict.fromkeys(rendered_names(template, "labels"), label)
    cluster.head["metadata"]["annotations"] = dict.fromkeys(rendered_names(template, "annotations"), NAME)

    failed, running = find_job(NAME, 1), find_job(NAME, 2)
    assert (failed.status().state, failed.status().confirmed, failed.status().exit_code) == (
        State.FAILED,
        True,
        exit_code,
    )
    assert [line.text for line in running.logs()] == ["runs"]
    assert running.cancel().state is State.CANCELLED
