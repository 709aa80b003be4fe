"""The log request, which the client's `read_namespaced_pod_log` makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..api import Api, Response


def open_log(
    api: Api,
    namespace: str,
    pod: str,
    since_time: str | None,
    arguments: Mapping[str, Any],
) -> Response:
    """Make one attempt, to be called within `retry.call`.

    `arguments` are those of `read_namespaced_pod_log`. None and False are left out.
    """
    given = {
        key: value for key, value in arguments.items() if value is not None and value is not False
    }
    return api.stream(lambda client: client.read_log(namespace, pod, since_time, given))
