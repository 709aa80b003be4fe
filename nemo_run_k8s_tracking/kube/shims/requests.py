"""Shims for making a request, and for reading its response or its failure."""

from __future__ import annotations

import contextlib
import copy
import http.client
import ssl
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import urlencode

import urllib3
from urllib3.util.ssl_match_hostname import CertificateError

from .. import lease
from ..failures import Refusal

_LONGEST_ERROR = 1 << 16
_ROOT_CAUSES = (OSError, http.client.HTTPException, CertificateError)


def call_api(
    client: Any,
    method: str,
    path: str,
    *,
    timeout: tuple[float, float],
    **request: Any,
) -> Any:
    """37 splits `call_api` in two, and drops the argument that asks for a raw response."""
    if hasattr(client, "param_serialize"):
        serialized = client.param_serialize(method, path, **request)
        return client.call_api(*serialized, _request_timeout=timeout).response
    return client.call_api(
        path,
        method,
        _preload_content=False,
        _return_http_data_only=True,
        _request_timeout=timeout,
        **request,
    )


def with_since_time(client: Any, since_time: str) -> Any:
    """No release has `sinceTime` in `read_namespaced_pod_log`. Return a client that adds it."""
    manager = client.rest_client.pool_manager

    def urlopen(method: str, url: str, **options: Any) -> Any:
        separator = "&" if "?" in url else "?"
        url += separator + urlencode({"sinceTime": since_time})
        return manager.urlopen(method, url, **options)

    adding = copy.copy(client)
    adding.rest_client = copy.copy(client.rest_client)
    adding.rest_client.pool_manager = copy.copy(manager)
    adding.rest_client.pool_manager.urlopen = urlopen
    return adding


def stop_redirects(manager: Any) -> None:
    """Before 2.5, urllib3 follows a redirect (to a login page, say) with retries off."""
    manager.urlopen = partial(manager.urlopen, redirect=False)


def raise_refusals(manager: Any) -> None:
    """All releases read an error's body to its end, however far off that is."""
    urlopen = manager.urlopen

    def checked(*arguments: Any, **options: Any) -> Any:
        response = urlopen(*arguments, **options)
        if response.status < 300:
            return response
        body = body_of(response)
        is_whole = False
        try:
            data = body.read(_LONGEST_ERROR)
            is_whole = body.isclosed()
        finally:
            release(response, lease.current(), is_whole=is_whole)
        raise Refusal(response.status, data, response.headers.get("Retry-After"))

    manager.urlopen = checked


def raise_root_causes(manager: Any) -> None:
    """All releases reduce a TLS failure to text with status 0, and 36.0.0 crashes on it."""
    manager.urlopen = root_cause()(manager.urlopen)


@contextlib.contextmanager
def root_cause() -> Iterator[None]:
    """Raise the standard library's error instead of those that urllib3 has wrapped it in."""
    try:
        yield
    except (urllib3.exceptions.HTTPError, CertificateError) as wrapper:
        cause: BaseException | None = wrapper
        while cause and not isinstance(cause, _ROOT_CAUSES):
            wrapped = [each for each in cause.args if isinstance(each, BaseException)]
            cause = wrapped[0] if wrapped else cause.__cause__ or cause.__context__
        if isinstance(cause, CertificateError):
            raise ssl.SSLCertVerificationError(ssl.SSL_ERROR_SSL, str(cause)) from None
        raise cause or ConnectionError(str(wrapper)) from None


def body_of(response: Any) -> Any:
    """urllib3 1.26, which torchx pins, cannot read just what has arrived. http.client can."""
    return response._fp


def release(response: Any, held: lease.Lease, *, is_whole: bool) -> None:
    """Give back the connection of a response that was read through `body_of`."""
    if is_whole:
        held.end()
        body_of(response).close()
    else:
        held.wake()
        held.end()
        response.close()
    response.release_conn()
