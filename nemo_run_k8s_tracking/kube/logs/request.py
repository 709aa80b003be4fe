"""The log request, made by the client's `read_namespaced_pod_log` and carried by our connection."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlencode, urlsplit

from ..api import Api, Response


class _Carrier:
    """Stands in for the client's connection pool, and adds the `sinceTime` that its method has no argument for."""

    def __init__(self, api: Api, since_time: str | None) -> None:
        self._api = api
        self._extra = [("sinceTime", since_time)] if since_time else []

    def request(self, method: str, url: str, fields: Sequence[tuple[str, Any]] | None = None, **_: Any) -> Response:
        # Releases up to 36 pass the query as fields, and later ones within the URL.
        parts = urlsplit(url)
        pairs = [(key, str(value).lower() if isinstance(value, bool) else value) for key, value in fields or ()]
        query = "&".join(filter(None, (parts.query, urlencode(pairs + self._extra))))
        return self._api.open(method, f"{parts.path}?{query}", {"Accept": "*/*"})


@functools.cache
def _configuration() -> Any:
    from kubernetes import client

    return client.Configuration(host="")


def open_log(api: Api, namespace: str, pod: str, since_time: str | None, arguments: Mapping[str, Any]) -> Response:
    """Make one attempt. `arguments` are those of `read_namespaced_pod_log`; None and False are left out."""
    from kubernetes import client  # It takes half a second to import, which only this function has to pay.

    core = client.CoreV1Api(client.ApiClient(_configuration()))
    core.api_client.rest_client.pool_manager = _Carrier(api, since_time)
    given = {key: value for key, value in arguments.items() if value is not None and value is not False}
    response: Response = core.read_namespaced_pod_log(pod, namespace, _preload_content=False, **given)
    return response
