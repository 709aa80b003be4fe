"""Requests to the API server, and the one place where their failures become our errors."""

from __future__ import annotations

import contextlib
import email.utils
import gzip
import http.client
import json
import math
import os
import re
import ssl
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlencode, urlsplit

from ..model import Json
from ..model.errors import (
    CannotAskError,
    ForbiddenError,
    NotFoundError,
    RejectedError,
    SilenceError,
    TransientError,
    UnauthorizedError,
    UsageError,
)
from ..streams import retry, scope
from . import kubeconfig as kubeconfigs
from .connection import Connection
from .credentials import Credentials, Grant
from .kubeconfig import Context

T = TypeVar("T")

READ_SECONDS = 10
_WARM_UP_SECONDS = 15
_METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")


def path(plural: str, namespace: str | None, name: str | None = None, group: str = "v1") -> str:
    """Return a resource's path, in all namespaces if none is given."""
    parts = ["/api/v1" if group == "v1" else f"/apis/{group}"]
    if namespace is not None:
        parts += ["namespaces", valid_name(namespace, "namespace")]
    parts.append(plural)
    if name is not None:
        parts.append(valid_name(name, "name"))
    return "/".join(parts)


def valid_name(name: str, what: str) -> str:
    if not _NAME.fullmatch(name):
        raise UsageError(f"{name!r} is not a Kubernetes {what}: use lowercase letters, digits, '-' and '.'")
    return name


class Refusal(Exception):
    """An HTTP status of 300 or more, before translation."""

    def __init__(self, status: int, body: bytes, retry_after: str | None) -> None:
        self.status = status
        self.retry_after = _seconds_until(retry_after)
        try:
            self.message = str(json.loads(body)["message"])
        except (ValueError, KeyError, TypeError):
            self.message = " ".join(body[:200].decode(errors="replace").split())


class Response:
    """A body that is read as it arrives."""

    def __init__(self, api: Api, connection: Connection, raw: http.client.HTTPResponse) -> None:
        self.status, self.reason, self.headers = raw.status, raw.reason, raw.headers
        self._api, self._connection, self._raw = api, connection, raw

    def chunks(self, silence: float = READ_SECONDS) -> Iterator[bytes]:
        """Yield the body. It returns only at a clean end, and raises SilenceError after `silence` quiet seconds."""
        with self._api.translating():
            self._connection.socket.settimeout(silence)
            try:
                while data := self._raw.read1(1 << 18):
                    yield data
            except TimeoutError:
                raise SilenceError(f"{self._api} went silent") from None
            scope.check()
            if self._raw.length:
                raise http.client.IncompleteRead(b"", self._raw.length)

    def close(self) -> None:
        self._raw.close()
        self._connection.close()


class Api:
    """One cluster, as one user. Safe to share between threads."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.clock_ahead = 0.0  # seconds by which the API server's clock is ahead of ours
        self._credentials = Credentials(context)
        self._url = urlsplit(context.server)
        self._down_at = -math.inf

    def __str__(self) -> str:
        return f"context {self.context.name!r} ({self.context.server})"

    def get(self, path: str, budget: retry.Budget = retry.PLAIN) -> Json:
        return self.call("GET", path, budget=budget)

    def call(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        accept: str = "application/json",
        budget: retry.Budget = retry.PLAIN,
    ) -> Json:
        def attempt() -> Json:
            headers = {"Accept": accept, "Accept-Encoding": "gzip", "Content-Type": "application/json"}
            with contextlib.closing(self.open(method, path, headers, body)) as response:
                data = b"".join(response.chunks())
            try:
                return dict(
                    json.loads(gzip.decompress(data) if response.headers["Content-Encoding"] == "gzip" else data)
                )
            except (ValueError, TypeError, OSError, EOFError, zlib.error):
                raise TransientError(f"{self} did not answer in JSON; is that a Kubernetes API server?") from None

        return retry.call(attempt, budget)

    def items(
        self, path: str, *, metadata_only: bool = False, budget: retry.Budget = retry.PLAIN, **query: str
    ) -> Iterator[Json]:
        """Yield every item, holding one page at a time: a SkyPilot pod is 64 KB."""
        accept, limit = (_METADATA_ONLY, 2000) if metadata_only else ("application/json", 200)
        while True:
            page = self.call("GET", f"{path}?{urlencode({**query, 'limit': limit})}", accept=accept, budget=budget)
            yield from page.get("items") or []
            query["continue"] = page.get("metadata", {}).get("continue")
            if not query["continue"]:
                return
            del page

    def open(self, method: str, path: str, headers: Mapping[str, str], body: Json | None = None) -> Response:
        """Make one attempt at a request. The caller closes the response."""

        def send(connection: Connection, credentials: list[tuple[str, str]]) -> Response:
            payload = b"" if body is None else json.dumps(body).encode()
            request = http.client.HTTPConnection(self._url.hostname or "")
            request.sock = connection.socket
            request.putrequest(method, self._url.path + path, skip_host=True, skip_accept_encoding=True)
            for name, value in [("Host", self._url.netloc), *credentials, *headers.items()]:
                request.putheader(name, value)
            if payload:
                request.putheader("Content-Length", str(len(payload)))
            request.endheaders(payload)
            raw = http.client.HTTPResponse(connection.socket, method=method)
            with contextlib.ExitStack() as on_error:
                on_error.callback(raw.close)
                raw.begin()
                if raw.status >= 300:
                    raise Refusal(raw.status, raw.read(1 << 16), raw.headers["Retry-After"])
                on_error.pop_all()
            self.clock_ahead = clock_ahead(raw.headers["Date"])
            return Response(self, connection, raw)

        return self.connect(send)

    def connect(self, start: Callable[[Connection, list[tuple[str, str]]], T]) -> T:
        """Call `start` with a new connection and the account's headers; after a 401, once more with fresh ones."""
        with self.translating():
            grant = self._credentials.current()
            try:
                return self._connect(grant, start)
            except Refusal as refusal:
                if refusal.status != 401:
                    raise
            return self._connect(self._credentials.current(rejected=grant), start)

    def _connect(self, grant: Grant, start: Callable[[Connection, Any], T]) -> T:
        connection = Connection()
        try:
            connection.open(self.context, grant.tls)
            connection.socket.settimeout(READ_SECONDS)
            return start(connection, [("User-Agent", "nemo-run-k8s-tracking"), *grant.headers])
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError) or (isinstance(error, Refusal) and error.status > 500):
                self._down_at = time.monotonic()
            raise

    @contextlib.contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            raise self._translate(refusal) from None
        except ssl.SSLCertVerificationError as error:
            advice = "check certificate-authority and tls-server-name in the kubeconfig"
            raise CannotAskError(f"cannot trust {self}: {error.verify_message}; {advice}") from error
        except (OSError, http.client.HTTPException) as error:
            scope.check()
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            raise TransientError(f"cannot reach {self}: {cause}; check the network or VPN, and --context") from error

    def _translate(self, refusal: Refusal) -> Exception:
        status, message = refusal.status, refusal.message
        # A restarted API server denies everything until it has loaded its roles and accounts.
        warming_up = status in (401, 403) and time.monotonic() - self._down_at < _WARM_UP_SECONDS
        if status == 500 and "x509:" in message:
            return CannotAskError(f"{message}; pod-logs gets past that with --insecure-skip-tls-verify-backend")
        if status in (408, 410, 429) or status >= 500 or warming_up:
            return TransientError(f"{self} answered {status}: {message}", refusal.retry_after)
        if status == 401:
            return UnauthorizedError(f"{self} rejected the credentials (401); log in again, or renew the token")
        if status == 403:
            return ForbiddenError(f"no permission in context {self.context.name!r} (403): {message}")
        if status == 404:
            return NotFoundError(f"{message} in context {self.context.name!r}")
        return (
            RejectedError(message)
            if status in (400, 409, 422)
            else CannotAskError(f"{self} answered {status}: {message}")
        )


_shared: dict[tuple[object, ...], Api] = {}
_sharing = threading.Lock()


def connect(kubeconfig: str | os.PathLike[str] | None, context: str | None, preferred: str | None = None) -> Api:
    """Return the process's one Api for that context, as the kubeconfig describes it now."""
    wanted = kubeconfigs.load(kubeconfig, context, preferred)
    key = (wanted.name, *wanted.files)
    with _sharing:
        if key not in _shared or _shared[key].context != wanted:
            _shared[key] = Api(wanted)
        return _shared[key]


def clock_ahead(date: str | None) -> float:
    """Return how far an HTTP date lies in our future, or 0 if it is not one."""
    parsed = email.utils.parsedate_tz(date)
    return email.utils.mktime_tz(parsed) - time.time() if parsed else 0.0


def _seconds_until(retry_after: str | None) -> float:
    return float(retry_after) if retry_after and retry_after.isdecimal() else max(0.0, clock_ahead(retry_after))
