"""Attempts, containers and events."""

from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import IsUserOrPublicRead, caller
from clustermgr.control import actions
from clustermgr.web.api import ApiViewSet, as_objects, body, columns
from jobs import selection
from jobs.api import rows
from jobs.filters import AttemptFilter, ContainerFilter, EventFilter
from jobs.models import Attempt, Container, Event, JobCluster
from jobs.serializers.applications import AttemptSerializer, ContainerSerializer
from jobs.serializers.clusters import EventSerializer
from jobs.serializers.requests import Signal


class AttemptViewSet(ListModelMixin, RetrieveModelMixin, rows.StampedViewSet):
    """Runs of jobs, newest first. Name one by its YARN id."""

    queryset = rows.attempts()
    serializer_class = AttemptSerializer
    filterset_class = AttemptFilter
    permission_classes = [IsUserOrPublicRead]
    lookup_url_kwarg = "attempt_id"

    def get_object(self) -> Attempt:
        return self.get_queryset().get(pk=selection.find_attempt(self.kwargs["attempt_id"]).pk)


class ContainerViewSet(ListModelMixin, RetrieveModelMixin, rows.StampedViewSet):
    """Process trees on nodes, newest first. Name one by its YARN id."""

    queryset = rows.containers()
    serializer_class = ContainerSerializer
    filterset_class = ContainerFilter
    permission_classes = [IsUserOrPublicRead]
    lookup_url_kwarg = "container_id"

    def get_object(self) -> Container:
        return self.get_queryset().get(pk=selection.find_container(self.kwargs["container_id"]).pk)

    @extend_schema(request=Signal, responses={204: None})
    @action(["POST"], detail=True)
    def signal(self, request: Request, container_id: str) -> Response:
        """Send a Unix signal to a running container."""
        number = body(request, Signal).signal
        actions.signal(selection.find_container(container_id), caller(request), number)
        return Response(status=204)


class EventViewSet(ApiViewSet):
    queryset = Event.objects.all()
    serializer_class = EventSerializer
    filterset_class = EventFilter
    permission_classes = [IsUserOrPublicRead]

    def list(self, request: Request) -> Response:
        """Every job cluster's events, newest first. To miss none, follow one job cluster's."""
        found = columns(self.filter_queryset(self.get_queryset()), EventSerializer)
        events = as_objects(EventSerializer, self.paginate_queryset(found) or ())
        clusters = JobCluster.objects.filter(pk__in={event["cluster"] for event in events})
        owners = dict(clusters.values_list("pk", "owner_id"))
        return self.get_paginated_response(
            rows.without_private_reasons(events, request.user, owners)
        )
