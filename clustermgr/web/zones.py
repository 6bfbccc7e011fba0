"""Times are written in the reader's zone, which their browser names in a cookie."""

from collections.abc import Callable
from functools import cache
from zoneinfo import available_timezones

from django.http import HttpRequest, HttpResponseBase
from django.utils import timezone

ZONE_COOKIE = "clustermgr_zone"
_known_zones = cache(available_timezones)


class ReaderZoneMiddleware:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponseBase:
        zone = request.COOKIES.get(ZONE_COOKIE)
        if zone is None or zone not in _known_zones():
            return self.get_response(request)
        with timezone.override(zone):
            return self.get_response(request)
