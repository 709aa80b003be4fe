"""An OIDC issuer whose refresh tokens are good for one use.

It knows a public and a private client.
"""

from __future__ import annotations

import base64
import http.server
import json
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from .fake_api import FakeApi


def jwt(lifetime: int) -> str:
    claims = base64.urlsafe_b64encode(json.dumps({"exp": int(time.time()) + lifetime}).encode())
    return f"e30.{claims.decode().rstrip('=')}.c2ln"


class FakeIssuer(http.server.HTTPServer):
    """From now on, the API server accepts only this issuer's token."""

    def __init__(self, api: FakeApi) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.socket = api.tls.wrap_socket(self.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self.server_port}"
        self.renewals = 0
        self.token = jwt(3600)
        self._api = api
        api.accepts = lambda token: token == self.token
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def write_kubeconfig(self, changes: dict[str, str | None]) -> Path:
        """Unless changed, its id-token has expired."""
        settings = {
            "idp-issuer-url": self.url,
            "idp-certificate-authority": str(self._api.folder / "ca.crt"),
            "client-id": "public",
            "id-token": jwt(-60),
            "refresh-token": "refresh-0",
        }
        return self._api.write_kubeconfig(
            "oidc", {"auth-provider": {"name": "oidc", "config": settings | changes}}
        )


class _Handler(http.server.BaseHTTPRequestHandler):
    server: FakeIssuer

    def reply(self, status: int, document: Any) -> None:
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def do_GET(self) -> None:
        self.reply(200, {"token_endpoint": f"{self.server.url}/token"})

    def do_POST(self) -> None:
        issuer = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        client = (
            form.get("client_id")
            or base64.b64decode(self.headers["Authorization"].split()[1]).decode()
        )
        if (
            client not in ("public", "private:s%2F3")
            or form["refresh_token"] != f"refresh-{issuer.renewals}"
        ):
            return self.reply(400, {"error": "invalid_grant"})
        issuer.renewals += 1
        return self.reply(
            200, {"id_token": issuer.token, "refresh_token": f"refresh-{issuer.renewals}"}
        )

    def log_message(self, *_: Any) -> None:
        pass
