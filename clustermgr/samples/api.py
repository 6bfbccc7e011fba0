from datetime import timedelta

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.core.errors import NotFound
from clustermgr.samples import advice, figures
from clustermgr.samples import serializers as shapes
from clustermgr.web.api import ApiViewSet, query
from jobs import selection
from jobs.models import JobCluster
from nodes.models import Node


class RunningQuery(serializers.Serializer):
    node = serializers.CharField(required=False)


class AttemptQuery(serializers.Serializer):
    attempt = serializers.IntegerField(required=False, min_value=1, max_value=2**31 - 1)


class SpanQuery(serializers.Serializer):
    hours = serializers.FloatField(default=6, min_value=0.1, max_value=24 * 31)


class FiguresViewSet(ApiViewSet):
    lookup_url_kwarg = "job"
    pagination_class = None
    filter_backends = []

    @extend_schema(parameters=[RunningQuery], responses=shapes.RunningFigures)
    def list(self, request: Request) -> Response:
        """Every running container, with what it booked and its latest sample."""
        name = query(request, RunningQuery).get("node")
        return Response({"results": [*figures.running(Node.objects.named(name) if name else None)]})

    @extend_schema(parameters=[AttemptQuery], responses=shapes.JobFigures)
    def retrieve(self, request: Request, job: str) -> Response:
        """What a job used over time, in its latest attempt that started or the one named."""
        number, found = query(request, AttemptQuery).get("attempt"), selection.find_job(job)
        attempts = found.attempts.order_by("number")
        attempt = (
            attempts.filter(number=number) if number else attempts.exclude(started_at=None)
        ).last()
        if number and attempt is None:
            raise NotFound(f"Job {found.job_id} has no attempt {number}.")
        return Response(figures.of_attempt(attempt.pk if attempt else None))

    @extend_schema(parameters=[SpanQuery], responses=shapes.NodeFigures)
    @action(["GET"], detail=False, url_path="nodes/(?P<name>[^/]+)")
    def node(self, request: Request, name: str) -> Response:
        """What a node's jobs used together."""
        span = timedelta(hours=query(request, SpanQuery)["hours"])
        return Response({"points": figures.of_node(Node.objects.named(name), span)})

    @extend_schema(responses=shapes.Advice)
    @action(["GET"], detail=False, url_path="advice/(?P<jobs>[^/]+)")
    def advice(self, request: Request, jobs: str) -> Response:
        """What a job cluster or one job used against what it booked, and what to ask for next."""
        query(request, serializers.Serializer)
        if not (jobs.isascii() and jobs.isdigit() and len(jobs) < 18):
            job = selection.find_job(jobs)
            return Response(advice.for_jobs(job.cluster, job))
        if cluster := JobCluster.objects.defer("spec_json").filter(pk=jobs).first():
            return Response(advice.for_jobs(cluster))
        raise NotFound(f"There is no job cluster {jobs}. `clustermgr q` lists yours.")
