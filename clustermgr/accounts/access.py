"""Who may open a page, and how its refusals are shown."""

import shlex
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from django.conf import settings
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods
from django_htmx.http import HttpResponseClientRefresh

from clustermgr.accounts import tokens
from clustermgr.accounts.authentication import secret_in
from clustermgr.accounts.models import Token
from clustermgr.core.errors import ClusterError
from clustermgr.web.errors import Problem, problem_of
from clustermgr.web.routes import View

_READS = ("GET", "HEAD")
_BAD_TOKEN = Problem(401, "This token is not a user's, or it has expired or been revoked.")
_TITLES = {400: "Bad request", 401: "Not logged in", 403: "Not allowed", 404: "Not found"}


def page(*, public: bool = False, posts: bool = False) -> Callable[[View], View]:
    """Let in a login or, for reading, a user's token. CLUSTERMGR_PUBLIC_READ opens public pages."""

    def decorate(view: View) -> View:
        @login_not_required
        @never_cache
        @require_http_methods([*_READS, "POST"] if posts else [*_READS])
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            secret = secret_in(request.headers.get("Authorization", ""))
            if secret is not None and request.method in _READS and request.user.is_anonymous:
                token = tokens.find(secret)
                if token is None or token.kind != Token.Kind.USER or token.user is None:
                    return _refusal(request, _BAD_TOKEN)
                request.user = token.user
            if request.user.is_anonymous and not (public and settings.PUBLIC_READ):
                # A refresh that followed the redirect would draw the login form inside the page.
                if "HX-Request" in request.headers:
                    return HttpResponseClientRefresh()
                return redirect_to_login(request.get_full_path())
            try:
                return view(request, **arguments)
            except ClusterError as error:
                return _refusal(request, cast(Problem, problem_of(error)))

        guarded.public = public  # type: ignore[attr-defined]
        return guarded

    return decorate


def server_address(request: HttpRequest) -> str:
    """As this reader reaches it, for lines to paste."""
    return f"{request.scheme}://{request.get_host()}"


def login_command(request: HttpRequest) -> str:
    pin = f" --pin {settings.CERTIFICATE_PIN}" if settings.CERTIFICATE_PIN else ""
    return f"clustermgr login {shlex.quote(server_address(request))}{pin}"


def _refusal(request: HttpRequest, problem: Problem) -> HttpResponse:
    context = {"title": _TITLES.get(problem.status, "Refused"), "message": problem.message}
    response = render(request, "web/error.html", context, status=problem.status)
    for name, value in problem.headers.items():
        response[name] = value
    return response
