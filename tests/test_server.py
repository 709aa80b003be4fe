"""What can be known of the server source without a server; `e2e/skypilot` has the rest."""

import socket

import pytest

from nemo_run_k8s_tracking import CannotAskError, State, find_job
from nemo_run_k8s_tracking.model.errors import TransientError
from nemo_run_k8s_tracking.sources.base import LogRequest
from nemo_run_k8s_tracking.sources.server import endpoint
from nemo_run_k8s_tracking.sources.server.log import ServerLog

from .support.fake_objects import DATA

# The server turns a carriage return into a newline.
SERVED = (DATA / "run.log").read_bytes().replace(b"\r", b"\n").splitlines(keepends=True)
RANK_1 = b"bash: conda: command not found\nnum_nodes=2\nhead_node_ip=10.88.0.3\nhello 1\na\nb\nerr\nnonl\n"


def read(cuts=(), **request):
    cuts, chunks, request = list(cuts), [], LogRequest(**request)

    def fetch(follow, is_late):
        cut = cuts.pop(0) if cuts else None
        yield from SERVED[:cut]
        if cut is not None:
            raise TransientError("reset")
        request.over.set()

    ServerLog(fetch, 2, request, chunks.append).run()
    return chunks


@pytest.mark.parametrize("follow", [False, True])
def test_each_nodes_lines_come_once_however_often_the_stream_breaks(follow, capsys):
    chunks = read([8, 3, 12, 12] if not follow else [12], follow=follow)
    assert b"".join(chunk.data for chunk in chunks if chunk.origin.node == "worker1") == RANK_1
    assert capsys.readouterr().err.count("SkyPilot: ") == 1


def test_node_and_tail():
    assert b"".join(chunk.data for chunk in read(node=1, tail=2)) == b"err\nnonl\n"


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
