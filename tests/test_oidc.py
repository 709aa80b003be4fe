"""The `oidc` auth-provider, with an issuer whose refresh tokens are good for one use."""

import base64
import http.server
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest
import yaml

from nemo_run_k8s_tracking import CannotAskError, find_job, pod_logs


def jwt(lifetime):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + lifetime}).encode())
    return f"e30.{claims.decode().rstrip('=')}.c2ln"


class Issuer(http.server.BaseHTTPRequestHandler):
    def reply(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def do_GET(self):
        self.reply(200, {"token_endpoint": f"{self.server.url}/token"})

    def do_POST(self):
        issuer = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        client = form.get("client_id") or base64.b64decode(self.headers["Authorization"].split()[1]).decode()
        if client not in ("public", "private:s%2F3") or form["refresh_token"] != f"refresh-{issuer.renewals}":
            return self.reply(400, {"error": "invalid_grant"})
        issuer.renewals += 1
        return self.reply(200, {"id_token": issuer.token, "refresh_token": f"refresh-{issuer.renewals}"})

    def log_message(self, *_):
        pass


@pytest.fixture
def issuer(api):
    with http.server.HTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.socket = api.tls.wrap_socket(server.socket, server_side=True)
        server.url, server.renewals, server.token = f"https://127.0.0.1:{server.server_port}", 0, jwt(3600)
        api.accepts = lambda token: token == server.token
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def kubeconfig(api, issuer, changes):
    settings = {
        "idp-issuer-url": issuer.url,
        "idp-certificate-authority": str(api.folder / "ca.crt"),
        "client-id": "public",
        "id-token": jwt(-60),
        "refresh-token": "refresh-0",
    }
    return api.write_kubeconfig("oidc", {"auth-provider": {"name": "oidc", "config": settings | changes}})


def test_a_live_token_is_used_as_it_is(api, sky, issuer):
    file = kubeconfig(api, issuer, {"id-token": issuer.token})
    before = file.read_bytes()
    assert find_job("train", kubeconfig=file).status().confirmed
    assert (issuer.renewals, file.read_bytes()) == (0, before)


@pytest.mark.parametrize("changes", [{}, {"id-token": None}, {"client-id": "private", "client-secret": "s/3"}])
def test_an_expired_token_is_renewed_once_and_left_for_kubectl(api, pod, issuer, tmp_path, changes):
    pod.log.write(b"hello\n")
    file = kubeconfig(api, issuer, changes)
    file.chmod(0o600)
    (link := tmp_path / "link").symlink_to(file)
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda _: next(pod_logs("web", kubeconfig=link)).text, range(3))) == ["hello"] * 3
    stored = yaml.safe_load(file.read_text())["users"][0]["user"]["auth-provider"]["config"]
    assert (issuer.renewals, stored["refresh-token"], stored["id-token"]) == (1, "refresh-1", issuer.token)
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o600)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"refresh-token": None}, "has expired; log in again"),
        ({"refresh-token": "refresh-spent"}, "refused to renew the token; log in again"),
        ({"idp-certificate-authority": None}, "cannot trust the OIDC issuer"),
    ],
)
def test_a_token_that_cannot_be_renewed(api, issuer, changes, message):
    with pytest.raises(CannotAskError, match=message) as caught:
        list(pod_logs("web", kubeconfig=kubeconfig(api, issuer, changes)))
    assert (issuer.renewals, "refresh-" in str(caught.value)) == (0, False)
