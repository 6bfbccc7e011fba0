"""The one shape of an API error: {"error": {"code", "message", "field"}}."""

import errno
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from django import db
from django.contrib.auth.decorators import login_not_required
from django.core.exceptions import PermissionDenied, SuspiciousOperation
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.views import defaults
from django.views.decorators.csrf import csrf_exempt
from rest_framework import exceptions
from rest_framework.response import Response
from rest_framework.settings import api_settings

from clustermgr.core.errors import BadInput, ClusterError, Forbidden, NotFound
from clustermgr.core.units import format_size
from clustermgr.web import limits, outages

DATABASE_AWAY = (db.OperationalError, db.InterfaceError)
CODES = {
    400: "bad_input",
    401: "unauthenticated",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "timed_out",
    409: "refused",
    413: "too_large",
    415: "unsupported_media_type",
    429: "throttled",
    500: "server_error",
    503: "unavailable",
    507: "disk_full",
}


class Problem(NamedTuple):
    status: int
    message: str
    field: str | None = None

    @property
    def body(self) -> dict[str, Any]:
        code = CODES.get(self.status, "refused")
        return {"error": {"code": code, "message": self.message, "field": self.field}}

    @property
    def headers(self) -> dict[str, str]:
        if self.status == 401:
            return {"WWW-Authenticate": 'Bearer realm="clustermgr"'}
        return {"Retry-After": "1"} if self.status == 503 else {}

    def response(self) -> JsonResponse:
        return JsonResponse(self.body, status=self.status, headers=self.headers)


UNAUTHENTICATED = Problem(
    401, "This needs a token. Send it as `Authorization: Bearer TOKEN`, or run `clustermgr login`."
)
UNAVAILABLE = Problem(503, "The server cannot use its database just now. Try again shortly.")
DISK_FULL = Problem(507, "The server's disk is full. Tell an administrator.")


def too_large(limit: int) -> Problem:
    return Problem(413, f"The request's body is larger than {format_size(limit / limits.MIB)}.")


def problem_of(error: Exception, method: str | None = None) -> Problem | None:
    """What to tell the caller, or None if the fault is ours."""
    match error:
        case ClusterError():
            statuses = ((BadInput, 400), (Forbidden, 403), (NotFound, 404), (ClusterError, 409))
            status = next(status for kind, status in statuses if isinstance(error, kind))
            return Problem(status, str(error), error.field)
        case exceptions.NotAuthenticated():
            return UNAUTHENTICATED
        case exceptions.ValidationError():
            field, message = next(_complaints(error.detail))
            return Problem(400, f"{field}: {message}" if field else message, field or None)
        case exceptions.APIException():
            return Problem(error.status_code, str(error.detail))
        case Http404():
            return Problem(404, str(error) or "There is no such thing.")
        case PermissionDenied():
            return Problem(403, str(error) or "You may not do this.")
        case SuspiciousOperation():
            return Problem(400, str(error))
        case db.DataError():  # valid in Python only, such as a time 20 hours ahead of UTC
            cause = str(error).partition("\n")[0]
            return Problem(400, f"A value in the request cannot be used: {cause}.")
        case _ if isinstance(error, DATABASE_AWAY):
            return Problem(*outages.explain(error, method))
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return DISK_FULL
    return None


def _complaints(detail: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(detail, dict):
        for key, inner in detail.items():
            unnamed = isinstance(key, int) or key in (api_settings.NON_FIELD_ERRORS_KEY, "__all__")
            yield from _complaints(inner, path if unnamed else f"{path}.{key}".lstrip("."))
    elif isinstance(detail, list):
        for inner in detail:
            yield from _complaints(inner, path)
    else:
        yield path, str(detail)


def exception_handler(error: Exception, context: dict[str, Any]) -> Response | None:
    problem = problem_of(error, context["request"].method)
    if problem is None:
        return None
    return Response(problem.body, status=problem.status, headers=problem.headers)


@csrf_exempt
@login_not_required
def no_such_route(request: HttpRequest) -> JsonResponse:
    hint = "/api/v1/docs/ lists the routes."
    if not request.path.endswith("/"):
        hint = f"Routes end with a slash. {hint}"
    return Problem(404, f"There is no route {request.path}. {hint}").response()


def server_error(request: HttpRequest) -> HttpResponse:
    """Django's page for a browser, and the usual shape for a program."""
    if isinstance(error := sys.exception(), DATABASE_AWAY):  # in a middleware, before any view ran
        return Problem(*outages.explain(error, request.method)).response()
    if "text/html" in request.headers.get("Accept", ""):
        return defaults.server_error(request)
    return Problem(
        500, "The server failed, through no fault of yours. Its log says why."
    ).response()
