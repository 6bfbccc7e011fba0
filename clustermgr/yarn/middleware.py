from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

GetResponse = Callable[[HttpRequest], HttpResponseBase]


def hadoop_cookie(get_response: GetResponse) -> GetResponse:
    """Clients that send `user.name` fail unless they get this cookie. It grants nothing."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        if "user.name=" in request.META.get("QUERY_STRING", ""):
            response.set_cookie("hadoop.auth", "anonymous", httponly=True, samesite="Lax")
        return response

    return middleware
