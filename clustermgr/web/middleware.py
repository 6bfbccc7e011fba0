import logging
from collections.abc import Callable

from django import db
from django.http import HttpRequest, HttpResponseBase

from clustermgr.core.version import VERSION, VERSION_HEADER
from clustermgr.web import errors, limits, outages

logger = logging.getLogger(__name__)


class GuardMiddleware:
    """Refuses requests that no view should see, and answers 503 while the database is away."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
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
