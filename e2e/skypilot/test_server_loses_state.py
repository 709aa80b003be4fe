"""The server comes back knowing nothing, while the pods run on."""

import pytest

from tests.support.processes import eventually

from ..user import LAUNCH_SECONDS, states

TITLE = "a_long_experiment_title"


@pytest.fixture(scope="module")
def while_provisioning(user):
    """Launch under the long default name, without this package; return the new pod's state."""
    with user.start_launch(TITLE, "echo the only line; exit 4", NEMO_K8S_TRACKING="0") as script:
        (pod,) = eventually(lambda: user.pods_named("a-long"), 120)
        early = user.status(pod["metadata"]["annotations"]["skypilot-cluster-name"])
        assert script.finish(LAUNCH_SECONDS).code == 0
    user.server.lose_state()
    return early


def test_a_default_name_is_found_by_its_labels_from_provisioning_to_the_end(
    user, while_provisioning
):
    assert while_provisioning["state"] in ("PENDING", "STARTING")
    result = user.nemo("logs", TITLE)
    assert "the only line\n" in result.out
    assert result.err.count("does not know cluster") == 1
    assert states(user.nemo("status", TITLE)) == ["FAILED"]


def test_a_managed_job_that_no_controller_will_recover_does_not_hang_a_wait(
    user, while_provisioning, ns
):
    head = ns.stand_in()
    ns.kubectl(
        "annotate", "pod", head, "skypilot-managed-job-id=77", "skypilot-managed-job-name=train"
    )
    with user.start("nemo-k8s", "wait", "managed/77", KUBECONFIG=ns.kubeconfig) as waiting:
        waiting.expect("RUNNING")
        ns.kubectl("delete", "pod", head)
        result = waiting.finish()
    assert "has no managed job 77; check" in result.err
    assert "gone, outcome not seen" in result.err
    assert result.code == 102
