"""Asking which kinds of resource a cluster has."""

from __future__ import annotations

from ..model.errors import NotFoundError
from .api import Api


def serves(api: Api, api_version: str, plural: str) -> bool:
    """Discovery is open to every account; asking for an absent kind would say 403 to most."""
    try:
        resources = api.get(f"/apis/{api_version}")["resources"]
    except NotFoundError:
        return False
    return any(each["name"] == plural for each in resources)
