"""Each login is given to the real kubectl and to us, and both must come out the same.

The server is the fake one, since it can tell whom a request spoke as.
"""

import pytest

from tests.support import logins
from tests.support.fake_api import FakeApi
from tests.support.fake_objects import PlainPod
from tests.support.processes import BIN, Running, run
from tests.support.terminal import answer_prompt

LOG = "/api/v1/namespaces/ml/pods/web/log?container=app&timestamps=true"
KUBECTL = ["kubectl", "get", "--raw", LOG]
OURS = [str(BIN / "nemo-k8s"), "pod-logs", "web"]


@pytest.fixture
def api(tmp_path):
    with FakeApi(tmp_path / "api") as server:
        yield server


@pytest.fixture
def pod(api):
    web = PlainPod(api)
    web.log.write(b"hello\n")
    return web


@pytest.mark.parametrize("case", logins.CASES.values(), ids=logins.CASES)
def test_the_same_outcome(api, pod, monkeypatch, case):
    monkeypatch.setenv("KUBECONFIG", logins.write(case, api))
    kubectl = run(*KUBECTL)
    kubectls_outcome = logins.identity(api) if kubectl.code == 0 else logins.REFUSED
    assert kubectls_outcome == case.expected, kubectl
    assert logins.our_outcome(api) == kubectls_outcome


@pytest.mark.parametrize("command", [KUBECTL, OURS], ids=["kubectl", "ours"])
@pytest.mark.parametrize(("case", "stdin_is_terminal"), logins.PROMPTS.values(), ids=logins.PROMPTS)
def test_a_prompt_can_be_answered(api, pod, monkeypatch, command, case, stdin_is_terminal):
    monkeypatch.setenv("KUBECONFIG", logins.write(case, api))
    code, shown = answer_prompt(command, "Code: ", "42", stdin_is_terminal=stdin_is_terminal)
    assert code == 0
    assert "hello" in shown


def test_a_device_code_login_of_35_seconds(api, pod, monkeypatch):
    case = logins.with_plugin(logins.TOKEN, f"echo 'Enter ABCD' >&2; sleep 35\n{logins.GOOD}")
    monkeypatch.setenv("KUBECONFIG", logins.write(case, api))
    with Running(*KUBECTL) as kubectl, Running(*OURS) as ours:
        for each in (kubectl, ours):
            each.expect("Enter ABCD")
        assert api.requests == []
        for each in (kubectl, ours):
            assert each.finish().out.endswith("hello\n")


@pytest.mark.parametrize(
    "command",
    [["kubectl", "get", "--raw", f"{LOG}&follow=true"], [*OURS, "-f"]],
    ids=["kubectl", "ours"],
)
def test_a_token_that_expires_during_a_follow(api, pod, monkeypatch, command):
    case = logins.with_plugin(logins.TOKEN, logins.GOOD)
    monkeypatch.setenv("KUBECONFIG", logins.write(case, api))
    with Running(*command) as follower:
        follower.expect("hello")
        logins.write(logins.with_plugin(logins.TOKEN, logins.answer(token="renewed")), api)
        api.accepts = lambda token: token == "renewed"
        pod.log.write(b"bye\n")
        pod.exit()
        pod.log.running = False
        done = follower.finish()
    assert done.code == 0
    assert [line.split()[-1] for line in done.out.splitlines()] == ["hello", "bye"]
