"""The routes of job clusters that tables, copies and the Python client's one watch need."""

from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import IsUser, require_private
from clustermgr.core.specs import Submission
from clustermgr.web import longpoll, topics
from clustermgr.web.api import WaitQuery, query
from jobs import copies, table
from jobs.api import rows
from jobs.filters import ApplicationFilter
from jobs.models import Application, JobCluster

MOST_WATCHED = 1000
_PAIR = "[0-9]{1,18}-[0-9]{1,18}"


class NewsQuery(WaitQuery):
    after = serializers.RegexField(
        rf"^{_PAIR}(\.{_PAIR}){{0,{MOST_WATCHED - 1}}}\Z",
        help_text="Each job cluster and its last event that the caller knows of: 12-5.13-7",
        error_messages={"invalid": f"Give up to {MOST_WATCHED:,} pairs, as in 12-5.13-7."},
    )


class NewsSerializer(serializers.Serializer):
    changed = serializers.ListField(
        child=serializers.IntegerField(), help_text="Those that have later events, or are gone."
    )


class JobClusterExtras(rows.StampedViewSet):
    @extend_schema(parameters=[NewsQuery], responses=NewsSerializer, filters=False)
    @action(["GET"], detail=False, pagination_class=None)
    def news(self, request: Request) -> Response:
        """Which of many job clusters have new events. With `wait`, a long poll."""
        asked = query(request, NewsQuery)
        pairs = (pair.split("-") for pair in asked["after"].split("."))
        known = {int(cluster): int(event) for cluster, event in pairs}
        last = dict(JobCluster.objects.filter(pk__in=known).values_list("pk", "last_event"))
        changed = [pk for pk, event in known.items() if pk not in last or last[pk] > event]
        if not changed:
            longpoll.wait(request, map(topics.cluster, known), asked["wait"])
        return Response({"changed": changed})

    @extend_schema(responses={(200, "text/csv"): OpenApiTypes.STR}, filters=True)
    @action(
        ["GET"],
        detail=True,
        permission_classes=[IsUser],
        queryset=Application.objects.all(),
        filterset_class=ApplicationFilter,
    )
    def csv(self, request: Request, pk: str) -> StreamingHttpResponse:
        """Each job's values, result, run time, peak memory and last line of output. Private."""
        cluster = rows.find_cluster(pk, bare=True)
        require_private(request.user, cluster.owner_id, "a job cluster's values and output")
        return table.response(cluster, self.filter_queryset(self.get_queryset()))

    @extend_schema(responses=Submission)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def submission(self, request: Request, pk: str) -> Response:
        """What to submit in order to run all its jobs again. Private."""
        cluster = rows.find_cluster(pk, bare=True)
        require_private(request.user, cluster.owner_id, "a job cluster's spec")
        return Response(copies.submission_of(cluster))
