"""True state, whole logs and cancel for NeMo Run jobs on Kubernetes."""

# Every Python start imports this module for the hook, so it imports nothing, not even `typing`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .errors import AmbiguousTargetError as AmbiguousTargetError
    from .errors import CannotAskError as CannotAskError
    from .errors import NotFoundError as NotFoundError
    from .errors import TrackingError as TrackingError
    from .errors import UsageError as UsageError
    from .errors import WaitTimeoutError as WaitTimeoutError
    from .jobs import Job as Job
    from .jobs import find_job as find_job
    from .jobs import list_jobs as list_jobs
    from .model import ContainerStatus as ContainerStatus
    from .model import Gap as Gap
    from .model import JobStatus as JobStatus
    from .model import LogLine as LogLine
    from .model import PodStatus as PodStatus
    from .model import State as State
    from .nemo.hook import install as install
    from .pods import pod_logs as pod_logs
    from .stream import LogStream as LogStream

_HOMES = {
    "AmbiguousTargetError": "errors",
    "CannotAskError": "errors",
    "NotFoundError": "errors",
    "TrackingError": "errors",
    "UsageError": "errors",
    "WaitTimeoutError": "errors",
    "Job": "jobs",
    "find_job": "jobs",
    "list_jobs": "jobs",
    "ContainerStatus": "model",
    "Gap": "model",
    "JobStatus": "model",
    "LogLine": "model",
    "PodStatus": "model",
    "State": "model",
    "install": "nemo.hook",
    "pod_logs": "pods",
    "LogStream": "stream",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from importlib import import_module

    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
