"""A kubeconfig that kubectl accepts works for list, log and exec alike."""

import base64
import json
import os
import socket
import sys
import time
from urllib.parse import urlsplit

import pytest
import yaml

from nemo_run_k8s_tracking import CannotAskError, State, find_job, pod_logs
from nemo_run_k8s_tracking.kube import kubeconfig
from nemo_run_k8s_tracking.kube.proxies import proxy_for

from .support.fake_api import FakeApi
from .support.fake_objects import PlainPod, SkyCluster
from .support.proxy import Proxy


def assert_all_work(api, file=None):
    SkyCluster(api).submit()
    PlainPod(api).log.write(b"hello\n")
    status = find_job("train", kubeconfig=file).status()
    assert (status.state, status.confirmed) == (State.RUNNING, True)
    assert [line.text for line in pod_logs("web", kubeconfig=file)] == ["hello"]


def plugin(api, program):
    script = api.folder / "bin/login"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\nexec {sys.executable} -Sc "$PROGRAM"\n')
    script.chmod(0o755)
    program = f"import json, sys, time\n{program}\nprint(json.dumps({{'status': status}}))"
    return {"exec": {"command": "./bin/login", "args": None, "env": [{"name": "PROGRAM", "value": program}]}}


def test_merged_files_where_the_first_wins_and_one_is_empty_or_missing(api, tmp_path, monkeypatch):
    config = api.kubeconfig(certificate_authority="ca.crt")
    documents = {
        tmp_path / "empty": "",
        tmp_path / "first": yaml.dump({"current-context": "fake", "contexts": config["contexts"], "users": None}),
        api.folder / "second": yaml.dump({**config, "current-context": "other", "contexts": [{"name": "fake"}]}),
    }
    for file, text in documents.items():
        file.write_text(text)
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(["", "/missing", *map(str, documents)]))
    assert_all_work(api)


@pytest.mark.parametrize(
    "save",
    [
        pytest.param(lambda config: yaml.dump(config).replace("\n", "\r\n").encode("utf-8-sig"), id="BOM and CRLF"),
        pytest.param(lambda config: yaml.dump(config).encode("utf-16"), id="PowerShell"),
        pytest.param(lambda config: json.dumps(config, indent="\t").encode(), id="JSON with tabs"),
        pytest.param(lambda config: f"---\n{yaml.dump(config)}---\n".encode(), id="document marks"),
    ],
)
def test_files_as_people_save_them(api, tmp_path, save):
    (tmp_path / "config").write_bytes(save(api.kubeconfig()))
    assert_all_work(api, tmp_path / "config")


def test_a_client_certificate_leaves_no_key_behind(api, tmp_path, monkeypatch):
    issued = api.authority.issue_cert("alice")
    parts = {"client-certificate-data": issued.cert_chain_pems[0], "client-key-data": issued.private_key_pem}
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "tmp"))
    assert_all_work(
        api, api.write_kubeconfig(user={key: base64.b64encode(pem.bytes()).decode() for key, pem in parts.items()})
    )
    assert not list((tmp_path / "tmp").iterdir())


def test_tls_server_name_and_a_server_with_a_path(tmp_path):
    with FakeApi(tmp_path / "rancher", name="api.test", prefix="/k8s/clusters/c-1") as api:
        with pytest.raises(CannotAskError, match=r"cannot trust.*tls-server-name"):
            find_job("train", kubeconfig=api.write_kubeconfig())
        assert_all_work(api, api.write_kubeconfig(tls_server_name="api.test"))


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_proxy_url(api, scheme):
    with Proxy(api.port, api.tls if scheme == "https" else None) as proxy:
        assert_all_work(api, api.write_kubeconfig(proxy_url=f"{scheme}://127.0.0.1:{proxy.port}"))
    assert proxy.targets == [f"127.0.0.1:{api.port}"] * len(api.connections)


def test_the_proxy_variable_with_a_password(tmp_path, monkeypatch):
    with FakeApi(tmp_path / "far", name="api.test") as api, Proxy(api.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@127.0.0.1:{proxy.port}")
        assert_all_work(api, api.write_kubeconfig(server="https://api.test"))
    assert (set(proxy.targets), set(proxy.credentials)) == ({"api.test:443"}, {b"me:p@ss"})


def test_an_excluded_server_is_reached_directly(tmp_path, monkeypatch):
    resolve = socket.getaddrinfo  # The server needs a name, since loopback is always excluded.
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: resolve("127.0.0.1", *rest, **more))
    with FakeApi(tmp_path / "near", name="api.test") as api, Proxy(api.port) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("NO_PROXY", ".test")
        assert_all_work(api, api.write_kubeconfig(server=f"https://api.test:{api.port}"))
    assert proxy.targets == []


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.corp.example", "other, CORP.example", True),
        ("corp.example", ".corp.example", False),
        ("api.corp.example", "*.corp.example", True),
        ("notcorp.example", "corp.example", False),
        ("api.example:6443", "api.example:6443", True),
        ("api.example", "api.example:6443", False),
        ("192.0.2.7", "192.0.2.0/24", True),
        ("192.0.2.7", "2.7,192.0.2.70", False),
        ("[2001:db8::1]", "2001:db8::/32", True),
        ("api.example", "*", True),
    ],
)
def test_the_exclusions_follow_kubectl(server, no_proxy, direct):
    environment = {"https_proxy": "proxy.example:3128", "no_proxy": no_proxy}
    assert (proxy_for(urlsplit(f"https://{server}"), None, environment) is None) == direct


def test_the_in_cluster_account_and_its_rotation(api, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", api.folder)
    for name, value in {
        "KUBECONFIG": "",
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": api.port,
    }.items():
        monkeypatch.setenv(name, str(value))
    (api.folder / "namespace").write_text("ml")
    (api.folder / "token").write_text("secret-token\n")
    assert_all_work(api)
    job = find_job("train")
    (api.folder / "token").write_text("rotated")
    api.accepts = lambda token: token == "rotated"
    assert job.status().confirmed


@pytest.mark.parametrize("states_expiry", [False, True])
def test_a_plugins_token_is_renewed_in_mid_stream(api, pod, states_expiry):
    expiry = "'expirationTimestamp': '2001-01-01T00:00:00Z'" * states_expiry
    file = api.write_kubeconfig(
        user=plugin(api, f"status = {{'token': str(time.time()), 'clientKeyData': None, {expiry}}}")
    )
    valid_from = time.time()
    api.accepts = lambda token: float(token) >= valid_from
    pod.log.write(b"1\n")
    stream = pod_logs("web", follow=True, kubeconfig=file)
    next(stream)
    valid_from = time.time()
    pod.log.running = False
    pod.log.write(b"2\n")
    pod.exit()
    assert [line.text for line in stream] == ["2"]


def test_a_plugin_that_fails_is_named(api):
    with pytest.raises(CannotAskError, match=r"login plugin .*login' gave no credential \(exit 7\)"):
        find_job("train", kubeconfig=api.write_kubeconfig(user=plugin(api, "sys.exit(7)")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("users:\n- user: {token: hunter2\n", "not valid YAML at line 3"),
        ("- hunter2", "is not a kubeconfig"),
        ("current-context: gone\ncontexts: [{name: here}]", "no context 'gone'; pass --context with one of: here"),
        (
            "{current-context: c, contexts: [{name: c, context: {cluster: c, user: u}}],"
            " clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}],"
            ' users: [{name: u, user: {token: "hunter2\\nx"}}]}',
            "holds a line break",
        ),
    ],
)
def test_a_bad_kubeconfig_is_explained_and_never_quoted(tmp_path, text, message):
    (tmp_path / "config").write_text(text)
    with pytest.raises(CannotAskError, match=message) as caught:
        find_job("train", kubeconfig=tmp_path / "config")
    assert "hunter2" not in str(caught.value)
