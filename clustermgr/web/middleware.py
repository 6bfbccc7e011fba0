import logging
import re
from collections.abc import Callable

from django import db
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.template.response import SimpleTemplateResponse
from django.urls import resolve

from clustermgr.core.version import VERSION, VERSION_HEADER
from clustermgr.web import errors, limits, outages

logger = logging.getLogger(__name__)

GetResponse = Callable[[HttpRequest], HttpResponseBase]
_BUSY_ROUTES = re.compile(r"/agent/sync\Z|/api/v1/(job-clusters|applications)/")


class GuardMiddleware:
    """Refuses requests that no view should see, and answers 503 while the database is away."""

    def __init__(self, get_response: GetResponse) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        response = self._answer(request)
        response[VERSION_HEADER] = VERSION  # so that a client can say what an older server lacks
        return response

    def _answer(self, request: HttpRequest) -> HttpResponseBase:
        limit = limits.body_limit(request.method or "", request.path_info)
        if limits.declared_length(request) > limit:
            return errors.too_large(limit).response()
        # PostgreSQL can neither store nor compare text with a NUL in it.
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return errors.Problem(400, "The address holds a NUL character.").response()
        return self.get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        if isinstance(error, errors.DATABASE_AWAY):
            logger.warning("The database failed: %s", str(error).partition("\n")[0])
            return errors.Problem(*outages.explain(error, request.method)).response()
        problem = errors.problem_of(error) if isinstance(error, db.DataError) else None
        return problem.response() if problem else None


def past_the_rest_with_a_token(get_response: GetResponse) -> GetResponse:
    """The middleware below this is for browsers. Programs on the busy routes go straight on.

    That saves a tenth of a short request. These views check the token themselves, and answer for
    their own errors.
    """

    def middleware(request: HttpRequest) -> HttpResponseBase:
        has_token = request.META.get("HTTP_AUTHORIZATION", "").startswith("Bearer ")
        if not (has_token and _BUSY_ROUTES.match(request.path_info)):
            return get_response(request)
        match = request.resolver_match = resolve(request.path_info)
        response = match.func(request, *match.args, **match.kwargs)
        if isinstance(response, SimpleTemplateResponse):
            response.render()
        if isinstance(response, HttpResponse):
            response["Content-Length"] = len(response.content)
        return response

    return middleware
