"""Errors as YARN sends them: Java exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rest_framework.response import Response

from clustermgr.core.errors import BadInput, Forbidden, NotFound
from clustermgr.web.errors import Problem, problem_of
from clustermgr.yarn.documents import wrapped

_WEBAPP = "org.apache.hadoop.yarn.webapp"
_CLASSES = {
    400: f"{_WEBAPP}.BadRequestException",
    401: "org.apache.hadoop.security.authorize.AuthorizationException",
    403: f"{_WEBAPP}.ForbiddenException",
    404: f"{_WEBAPP}.NotFoundException",
}


class IllegalArgument(BadInput):
    """A mistake that YARN lets Java report, rather than its own web layer."""


class MalformedId(BadInput):
    """The same, but caught and passed on by the web layer."""


class NotAdministrator(Forbidden):
    """YARN answers this with 401."""


def no_such_constant(enum: str, name: str) -> IllegalArgument:
    return IllegalArgument(f"No enum constant org.apache.hadoop.yarn.api.records.{enum}.{name}")


@contextmanager
def named_in_the_request() -> Iterator[None]:
    """404 is for what the path names. A queue or label in a body or query is a bad request."""
    try:
        yield
    except NotFound as error:
        raise BadInput(str(error)) from None


def exception_handler(error: Exception, context: dict[str, Any]) -> Response | None:
    problem = problem_of(error)
    if problem is None:
        return None
    status = 401 if isinstance(error, NotAdministrator) else problem.status
    problem = Problem(400 if status == 409 else status, problem.message)
    java_class = _CLASSES.get(problem.status, "javax.ws.rs.WebApplicationException")
    cause = "java.lang.Exception: " if problem.status in (400, 403, 404) else ""
    if isinstance(error, IllegalArgument):
        java_class, cause = "java.lang.IllegalArgumentException", ""
    elif isinstance(error, MalformedId):
        cause = "java.lang.IllegalArgumentException: "
    fields = {
        "exception": java_class.rpartition(".")[2],
        "message": cause + problem.message,
        "javaClassName": java_class,
    }
    return wrapped("RemoteException", fields, status=problem.status, headers=problem.headers)
