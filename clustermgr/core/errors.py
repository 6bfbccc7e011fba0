"""Errors meant for people. Every surface shows their text as it is, with no traceback."""


class ClusterError(Exception):
    """The base of every error that clustermgr raises on purpose."""

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class BadInput(ClusterError, ValueError):
    """The request is wrong in itself, whatever the state of the cluster."""


class Refused(ClusterError):
    """The request is well formed, but the cluster will not do it as things stand."""


class Forbidden(Refused):
    """The caller lacks the right."""


class NotFound(Refused):
    """The thing named does not exist."""


class Unreachable(ClusterError):
    """No server answered."""


class JobsHeld(ClusterError):
    """Waiting cannot end, because only held jobs are left."""


class JobFailed(ClusterError):
    """A call's job ended without its result: out of memory, out of time, or removed."""
