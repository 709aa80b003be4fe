"""Creating an object exactly once, and saying why if the cluster refuses."""

from __future__ import annotations

import contextlib
import uuid

from ...kube import discovery, pods
from ...kube.api import Api, path
from ...model import Json
from ...model.errors import (
    CannotAskError,
    ForbiddenError,
    NotFoundError,
    TrackingError,
    TransientError,
)
from ...streams import retry
from .manifest import API_VERSION, PLURAL, merged

_REQUEST_ID = "nemo-run/request-id"
# Without this, the API server drops a misspelt field without a word.
_STRICT = "fieldValidation=Strict"


def create(api: Api, collection: str, body: Json) -> Json:
    """Return the new object.

    A retry after a lost reply bears the same name, so it is refused: as a duplicate, or by a quota
    that the first try has filled. The request's id shows that the object is ours all the same.
    """
    request_id = str(uuid.uuid4())
    body = merged(body, {"metadata": {"annotations": {_REQUEST_ID: request_id}}})
    try:
        return api.call("POST", f"{collection}?{_STRICT}", body)
    except CannotAskError:
        with contextlib.suppress(TrackingError):
            existing = api.get(f"{collection}/{pods.name(body)}", retry.BRIEF)
            if pods.annotations_of(existing).get(_REQUEST_ID) == request_id:
                return existing
        raise


def create_job(api: Api, namespace: str, manifest: Json) -> Json:
    try:
        return create(api, path(PLURAL, namespace, group=API_VERSION), manifest)
    except TransientError as error:
        raise TransientError(
            f"{_why_refused(api, namespace, error)}. If the request did arrive, the job is "
            f"pytorchjob/{pods.name(manifest)}; look for it before you launch again"
        ) from None
    except (CannotAskError, NotFoundError) as error:
        raise _why_refused(api, namespace, error) from None


def rehearse_job(api: Api, namespace: str, manifest: Json) -> None:
    """Raise what `create_job` would, and create nothing."""
    collection = path(PLURAL, namespace, group=API_VERSION)
    try:
        api.call("POST", f"{collection}?{_STRICT}&dryRun=All", manifest)
    except (CannotAskError, NotFoundError) as error:
        raise _why_refused(api, namespace, error) from None


def _why_refused(api: Api, namespace: str, error: TrackingError) -> CannotAskError:
    cause = str(error).rstrip(".")
    if isinstance(error, ForbiddenError | NotFoundError) and _lacks_the_crd(api):
        cause = f"{api} has no CRD {PLURAL}.kubeflow.org"
        fix = "install Kubeflow's Training Operator 1, or use KubeflowExecutor with Trainer 2"
    elif "quota" in cause and isinstance(error, ForbiddenError):
        cause = cause.partition("(403): ")[2]
        fix = "delete jobs that have ended, or ask for more quota"
    elif "denied the request" in cause or "denied request" in cause:
        cause = cause.partition("(403): ")[2] or cause
        fix = "change the executor's settings to suit that policy"
    elif "failed calling webhook" in cause:
        fix = "check that the webhook's server runs, which for Kubeflow's own is the operator"
    elif "cannot create resource" in cause:
        fix = f"ask for create on {PLURAL}.kubeflow.org"
    else:
        fix = ""
    what = f"cannot create the PyTorchJob in namespace {namespace!r}: {cause}"
    return CannotAskError(f"{what}; {fix}" if fix else what)


def _lacks_the_crd(api: Api) -> bool:
    with contextlib.suppress(CannotAskError):
        return not discovery.serves(api, API_VERSION, PLURAL)
    return False
