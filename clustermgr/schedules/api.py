from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import IsUser, IsUserOrPublicRead, caller, require_private
from clustermgr.schedules import keeping, serializers
from clustermgr.schedules.filters import ScheduleFilter
from clustermgr.schedules.models import Run, Schedule
from clustermgr.web.api import ApiViewSet, body
from clustermgr.web.parsers import check_depth
from jobs.api.clusters import IDEMPOTENCY_KEY


class ScheduleViewSet(ListModelMixin, RetrieveModelMixin, ApiViewSet):
    """Schedules, newest first. Each submits a new job cluster at its times."""

    queryset = Schedule.objects.listed()
    serializer_class = serializers.ScheduleSerializer
    filterset_class = ScheduleFilter
    permission_classes = [IsUserOrPublicRead]
    lookup_value_regex = "[0-9]{1,18}"

    def get_object(self) -> Schedule:
        return keeping.find(self.kwargs["pk"])

    @extend_schema(
        request=serializers.NewSchedule,
        parameters=[IDEMPOTENCY_KEY],
        responses=dict.fromkeys((200, 201), serializers.MadeScheduleSerializer),
    )
    def create(self, request: Request) -> Response:
        """Make a schedule. Its submission is checked now, and again at each run."""
        asked = body(request, serializers.NewSchedule)
        check_depth(change.fields for change in asked.submission.changes)
        key = request.headers.get(IDEMPOTENCY_KEY.name, "")
        made = keeping.add(asked.cron, asked.time_zone, asked.submission, caller(request), key)
        schedule: Any = keeping.find(made.schedule.pk)
        schedule.notices = made.notices
        shown = serializers.MadeScheduleSerializer(schedule, context=self.get_serializer_context())
        return Response(shown.data, status=201 if made.created else 200)

    def destroy(self, request: Request, pk: str) -> Response:
        """Remove it. What it has already submitted goes on."""
        keeping.remove(self.get_object(), caller(request))
        return Response(status=204)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def pause(self, request: Request, pk: str) -> Response:
        """Submit nothing until it is resumed."""
        keeping.pause(self.get_object(), caller(request))
        return self.retrieve(request)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def resume(self, request: Request, pk: str) -> Response:
        """Go on from its next time."""
        keeping.resume(self.get_object(), caller(request))
        return self.retrieve(request)

    @extend_schema(responses=serializers.RunsSerializer)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def runs(self, request: Request, pk: str) -> Response:
        """Its latest times, newest first, and what came of each. Private."""
        schedule = self.get_object()
        require_private(request.user, schedule.owner_id, "a schedule's runs")
        runs = Run.objects.listed().filter(schedule=schedule)
        return Response(serializers.RunsSerializer({"results": runs}).data)
