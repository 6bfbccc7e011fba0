"""A batch cluster manager. These names are its Python interface; every module is internal."""

from importlib import import_module

TYPE_CHECKING = False  # importing `typing` would cost more than the rest of this module
if TYPE_CHECKING:
    from clustermgr.client.calls.executor import Executor
    from clustermgr.client.client import Client
    from clustermgr.client.cluster import JobCluster
    from clustermgr.client.description import JobDescription
    from clustermgr.client.job import Event, Job
    from clustermgr.core.errors import (
        BadInput,
        ClusterError,
        Forbidden,
        JobFailed,
        JobsHeld,
        NotFound,
        Refused,
        Unreachable,
    )
    from clustermgr.core.states import EventType, Status

__all__ = [
    "BadInput",
    "Client",
    "ClusterError",
    "Event",
    "EventType",
    "Executor",
    "Forbidden",
    "Job",
    "JobCluster",
    "JobDescription",
    "JobFailed",
    "JobsHeld",
    "NotFound",
    "Refused",
    "Status",
    "Unreachable",
]
# The agent and the server import this package too, so each name is loaded on first use.
_MODULES = {
    "Client": "client.client",
    "Event": "client.job",
    "EventType": "core.states",
    "Executor": "client.calls.executor",
    "Job": "client.job",
    "JobCluster": "client.cluster",
    "JobDescription": "client.description",
    "Status": "core.states",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'core.errors')}"), name)


def __dir__() -> list[str]:
    return __all__
