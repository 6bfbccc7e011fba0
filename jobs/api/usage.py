from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import IsUserOrPublicRead
from clustermgr.control.queue_choices import one_queue
from clustermgr.web.api import ME, ApiViewSet, query
from jobs import usage_report
from jobs.serializers.usage import UsageQuery, UsageReportSerializer


class UsageViewSet(ApiViewSet):
    permission_classes = [IsUserOrPublicRead]
    pagination_class = None
    filter_backends = []

    @extend_schema(parameters=[UsageQuery], responses=UsageReportSerializer)
    def list(self, request: Request) -> Response:
        """Booked CPU, memory and GPU hours, with what running jobs have used so far."""
        return Response(UsageReportSerializer(_report(request)).data)

    @extend_schema(parameters=[UsageQuery], responses={(200, "text/csv"): OpenApiTypes.STR})
    @action(["GET"], detail=False)
    def csv(self, request: Request) -> HttpResponse:
        """The same, for a spreadsheet."""
        text = usage_report.as_csv(_report(request)["results"])
        return HttpResponse(text, content_type="text/csv; charset=utf-8")


def _report(request: Request) -> dict[str, Any]:
    asked = query(request, UsageQuery)
    since, until = usage_report.widened(asked["since"], asked["until"], asked["time_zone"])
    user, queue = asked.get("user"), asked.get("queue")
    results = usage_report.totals(
        asked["by"],
        since,
        until,
        user=request.user.get_username() if user == ME else user,
        queues=one_queue(queue) if queue else None,
        zone=asked["time_zone"],
    )
    return {
        "since": since,
        "until": until,
        "time_zone": str(asked["time_zone"]),
        "results": results,
    }
