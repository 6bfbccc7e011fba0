"""The route that lists many jobs at once, for programs that poll."""

from typing import Any, get_args

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.core.briefs import MAX_NAMED, Brief, Part
from clustermgr.web.api import ME, query
from jobs import briefs
from jobs.api import rows
from jobs.models import JobCluster

_LAST_SECOND = 32_503_680_000


def _any_of(child: serializers.Field, help_text: str) -> Any:
    return serializers.ListField(
        child=child, default=list, max_length=MAX_NAMED, help_text=help_text
    )


class BriefQuery(serializers.Serializer):
    cluster = _any_of(serializers.IntegerField(min_value=0, max_value=2**62), "Any of these.")
    owner = _any_of(serializers.CharField(), "Any of these.")
    name = _any_of(serializers.CharField(trim_whitespace=False), "Exactly one of these.")
    array_index = _any_of(serializers.IntegerField(min_value=0, max_value=10**9), "Any of these.")
    since = serializers.IntegerField(
        default=None,
        min_value=0,
        max_value=_LAST_SECOND,
        help_text="Also the jobs that have ended since this time, in epoch seconds.",
    )
    part = _any_of(serializers.ChoiceField(get_args(Part)), "What to add, at a cost.")


class BriefJobs(rows.StampedViewSet):
    @extend_schema(parameters=[BriefQuery], responses=Brief, filters=False)
    @action(["GET"], detail=False, pagination_class=None)
    def brief(self, request: Request) -> Response:
        """Live jobs in one compact answer. Repeat a parameter to give several values."""
        asked = query(request, BriefQuery)
        owners = [request.user.get_username() if name == ME else name for name in asked["owner"]]
        named = {"pk__in": asked["cluster"], "owner__username__in": owners}
        named["name__in"] = asked["name"]
        clusters = JobCluster.objects.filter(**{key: each for key, each in named.items() if each})
        found = briefs.read(
            clusters,
            request.user,
            since=asked["since"],
            array_indexes=asked["array_index"],
            parts=asked["part"],
        )
        return Response(found)
