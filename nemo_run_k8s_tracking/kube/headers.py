"""The values of request headers. No I/O."""

from __future__ import annotations

import base64
from collections.abc import Sequence

Headers = Sequence[tuple[str, str]]  # A name may come more than once.

JSON = "application/json"
LIST_OF_METADATA = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"
EVENTS_OF_METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1,{JSON}"


def basic_auth(user: str, password: str) -> str:
    encoded = base64.b64encode(f"{user}:{password}".encode())
    return f"Basic {encoded.decode()}"
