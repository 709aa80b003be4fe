"""The kubeconfig's `oidc` auth-provider, by kubectl's rules.

The client's own version fails for a public client, and does not check the issuer's certificate unless given a CA.
"""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import os
import shutil
import ssl
import tempfile
import threading
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any
from urllib.parse import quote_plus, urlencode

import yaml

from ..model import Json
from ..model.errors import CannotAskError, TransientError
from ..streams import notices
from . import kubeconfig
from .kubeconfig import Context

_REQUEST_SECONDS = 10
_MARGIN_SECONDS = 10
_lock = threading.Lock()  # A refresh token may be good for one use.


def id_token(context: Context, tls: ssl.SSLContext) -> str:
    """Return a token that has not expired. The file is read afresh, since kubectl renews it there too."""
    with _lock:
        file, document, settings = _stored(context)
        if expiry(settings.get("id-token")) < time.time() + _MARGIN_SECONDS:
            if not settings.get("refresh-token"):
                raise CannotAskError(f"the id-token of context {context.name!r} has expired; log in again")
            settings.update(_renew(settings, tls))
            _save(file, document)
        return str(settings["id-token"])


def expiry(token: str | None) -> float:
    """Return when a JWT expires, or 0 if it is none."""
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return float(json.loads(base64.urlsafe_b64decode(str(token).split(".")[1] + "=="))["exp"])
    return 0.0


def _stored(context: Context) -> tuple[Path, Json, dict[str, Any]]:
    for file in context.files:
        document = kubeconfig.read(file)
        for item in document.get("users") or []:
            if str(item.get("name")) == context.user_name:
                return file, document, item["user"]["auth-provider"]["config"]
    raise CannotAskError(f"the kubeconfig no longer has user {context.user_name!r}; log in again")


def _renew(settings: Json, tls: ssl.SSLContext) -> dict[str, str]:
    issuer = str(settings["idp-issuer-url"]).rstrip("/")
    try:
        endpoint = _ask(urllib.request.Request(f"{issuer}/.well-known/openid-configuration"), tls)["token_endpoint"]
        try:
            answer = _ask(_refresh_request(endpoint, settings, basic=True), tls)
        except urllib.error.HTTPError as refusal:  # Issuers differ in where they want the client named.
            refusal.close()
            answer = _ask(_refresh_request(endpoint, settings, basic=False), tls)
        return {
            "id-token": answer["id_token"],
            "refresh-token": answer.get("refresh_token") or settings["refresh-token"],
        }
    except urllib.error.HTTPError as refusal:
        refusal.close()
        if refusal.code == 429 or refusal.code >= 500:
            raise TransientError(f"the OIDC issuer {issuer} answered {refusal.code}") from None
        raise CannotAskError(f"the OIDC issuer {issuer} refused to renew the token; log in again") from None
    except (OSError, http.client.HTTPException) as error:
        if isinstance(cause := getattr(error, "reason", error), ssl.SSLCertVerificationError):
            raise CannotAskError(f"cannot trust the OIDC issuer {issuer}; check idp-certificate-authority") from None
        raise TransientError(f"cannot reach the OIDC issuer {issuer}: {cause}") from None
    except (ValueError, LookupError, TypeError):
        raise CannotAskError(f"the OIDC issuer {issuer} gave no id-token; log in again") from None


def _refresh_request(endpoint: str, settings: Json, basic: bool) -> urllib.request.Request:
    client, secret = str(settings["client-id"]), str(settings.get("client-secret") or "")
    form = {"grant_type": "refresh_token", "refresh_token": settings["refresh-token"]}
    if not basic:
        form |= {"client_id": client, "client_secret": secret} if secret else {"client_id": client}
    request = urllib.request.Request(endpoint, urlencode(form).encode())
    if basic:
        pair = f"{quote_plus(client)}:{quote_plus(secret)}"
        request.add_unredirected_header("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")
    return request


def _ask(request: urllib.request.Request, tls: ssl.SSLContext) -> Json:
    with urllib.request.urlopen(request, timeout=_REQUEST_SECONDS, context=tls) as response:
        return dict(json.load(response))


def _save(file: Path, document: Json) -> None:
    """The old refresh token may be spent now, and kubectl would be left with it."""
    file = file.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=file.parent) as folder:
            new = Path(folder, file.name)
            new.write_text(yaml.safe_dump(document, sort_keys=False))
            shutil.copymode(file, new)
            os.replace(new, file)
    except OSError as error:
        notices.say(f"cannot save the renewed token in {file} ({error.strerror}); you may have to log in again")
