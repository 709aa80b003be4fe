"""What can be known of the server source without a server; `e2e/skypilot` has the rest."""

import socket

import pytest

from nemo_run_k8s_tracking import CannotAskError, State, find_job
from nemo_run_k8s_tracking.skyserver import endpoint


def test_the_endpoint_comes_from_the_variable_then_from_skypilots_config(home, monkeypatch):
    assert endpoint.configured() is None
    (home / ".sky").mkdir()
    (home / ".sky/config.yaml").write_text("api_server:\n  endpoint: https://file.example/\n")
    assert endpoint.configured() == "https://file.example"
    monkeypatch.setenv(endpoint.VARIABLE, "https://variable.example")
    assert endpoint.configured() == "https://variable.example"


def test_credentials_are_removed():
    assert (
        endpoint.without_credentials("at https://me:p@ss@sky.example/x?token=1 now") == "at https://sky.example/x now"
    )


@pytest.mark.nemo
def test_a_server_that_never_answers_costs_one_line_and_no_password(sky, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        monkeypatch.setenv(endpoint.VARIABLE, f"http://me:hunter2@127.0.0.1:{mute.getsockname()[1]}")
        job = find_job("exp___train___train___1")
        assert job.status().state is job.status().state is State.RUNNING
    (line,) = [line for line in capsys.readouterr().err.splitlines() if "no experiment" not in line]
    assert ("asking Kubernetes instead" in line, "hunter2" in line) == (True, False)


@pytest.mark.nemo
def test_with_nothing_set_up_the_error_has_a_line_for_each_source():
    with pytest.raises(CannotAskError, match=r"(?s)Kubernetes: no kubeconfig.*server: none is configured"):
        find_job("train")
