from drf_spectacular.utils import OpenApiExample, OpenApiParameter, extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import IsUser, IsUserOrPublicRead, caller, require_private
from clustermgr.control import why
from clustermgr.control.submit import MAX_KEY_LENGTH, reserve_cluster_id, submit
from clustermgr.core.specs import JobSpec, Submission
from clustermgr.core.states import Ending, Status
from clustermgr.web import longpoll, topics
from clustermgr.web.api import as_objects, body, columns, query
from clustermgr.web.parsers import check_depth
from jobs import summary
from jobs.api import rows
from jobs.filters import ApplicationFilter, JobClusterFilter
from jobs.models import Application, JobCluster, Result
from jobs.serializers import clusters as shapes
from jobs.serializers import explanations, requests
from jobs.serializers.applications import ApplicationSerializer

IDEMPOTENCY_KEY = OpenApiParameter(
    "Idempotency-Key",
    {"type": "string", "maxLength": MAX_KEY_LENGTH},
    OpenApiParameter.HEADER,
    description="Repeating a submission with the same key answers 200, with the first job cluster.",
)
# What these attempts uploaded is for the next attempt to start from.
_INTERRUPTED = (Ending.STOPPED, Ending.EVICTED)


class JobClusterViewSet(ListModelMixin, rows.StampedViewSet):
    """Job clusters, newest first. Each is one submission."""

    queryset = rows.clusters()
    serializer_class = shapes.JobClusterSerializer
    filterset_class = JobClusterFilter
    permission_classes = [IsUserOrPublicRead]
    lookup_value_regex = "[0-9]{1,18}"

    @extend_schema(
        request=Submission,
        parameters=[IDEMPOTENCY_KEY],
        responses={200: shapes.SubmittedSerializer, 201: shapes.SubmittedSerializer},
        examples=[OpenApiExample("One job", {"command": ["echo", "hi"]}, request_only=True)],
    )
    def create(self, request: Request) -> Response:
        """Submit a job cluster. Only `command` is needed."""
        key = request.headers.get(IDEMPOTENCY_KEY.name, "")
        submission = body(request, Submission)
        check_depth(change.fields for change in submission.changes)
        submitted = submit(submission, caller(request), idempotency_key=key)
        cluster = rows.find_cluster(submitted.cluster.pk)
        cluster.notices = submitted.notices
        shown = shapes.SubmittedSerializer(cluster, context=self.get_serializer_context())
        return Response(shown.data, status=201 if submitted.created else 200)

    @extend_schema(request=None, responses=explanations.NewIdSerializer)
    @action(["POST"], detail=False, url_path="new-id")
    def new_id(self, request: Request) -> Response:
        """An id for a submission's `id`. Nothing is stored until it is used."""
        return Response({"id": reserve_cluster_id()})

    @extend_schema(parameters=[requests.ClusterQuery])
    def retrieve(self, request: Request, pk: str) -> Response:
        """A job cluster and its counts. With `wait`, a long poll for its end or for a change."""
        asked = query(request, requests.ClusterQuery)
        cluster = rows.find_cluster(pk)
        counts = cluster.status_counts
        if asked["until"] == "changed":
            has_news = cluster.last_event > asked["after"]
        else:
            has_news = not counts[Status.IDLE] and not counts[Status.RUNNING]
        if not has_news:
            longpoll.wait(request, [topics.cluster(cluster.pk)], asked["wait"])
        return Response(self.get_serializer(cluster).data)

    @extend_schema(parameters=[requests.EventsQuery], responses=shapes.EventsSerializer)
    @action(["GET"], detail=True)
    def events(self, request: Request, pk: str) -> Response:
        """Its events in order, numbered from 1 without gaps. With `wait`, a long poll."""
        asked, cluster = query(request, requests.EventsQuery), rows.find_cluster(pk, bare=True)
        events = []
        if cluster.last_event > asked["after"]:
            last = min(cluster.last_event, asked["after"] + asked["page_size"])
            wanted = cluster.events.filter(number__gt=asked["after"], number__lte=last)
            found = columns(wanted.order_by("number"), shapes.EventSerializer)
            events = rows.without_private_reasons(
                as_objects(shapes.EventSerializer, found),
                request.user,
                {cluster.pk: cluster.owner_id},
            )
        else:
            longpoll.wait(request, [topics.cluster(cluster.pk)], asked["wait"])
        return Response(
            {"results": events, "last_event": cluster.last_event, "counts": cluster.status_counts}
        )

    @extend_schema(responses=ApplicationSerializer(many=True), filters=True)
    @action(
        ["GET"],
        detail=True,
        queryset=Application.objects.all(),
        filterset_class=ApplicationFilter,
        ordering="index",
    )
    def jobs(self, request: Request, pk: str) -> Response:
        """Its jobs, in order."""
        jobs = self.filter_queryset(rows.jobs().filter(cluster=rows.find_cluster(pk, bare=True)))
        return self.page_of(jobs, ApplicationSerializer)

    @extend_schema(responses=JobSpec)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def spec(self, request: Request, pk: str) -> Response:
        """What its jobs share, with the placeholders unfilled. Private."""
        return Response(self._own(pk, "a job cluster's spec").spec)

    @extend_schema(responses=explanations.ClusterWhySerializer)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def why(self, request: Request, pk: str) -> Response:
        """Why its jobs wait or are held, with a count for each reason. Private."""
        reasons = why.explain_cluster(self._own(pk, "why its jobs wait"))
        return Response({"results": [{"count": count, **why._asdict()} for count, why in reasons]})

    @extend_schema(responses=explanations.SummarySerializer)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def summary(self, request: Request, pk: str) -> Response:
        """Its failures by cause, its notes, and what it used beside what it asked. Private."""
        cluster = self._own(pk, "a job cluster's summary")
        found = {
            "failures": summary.failures(cluster),
            "notes": summary.notes(cluster),
            "measures": summary.measures(cluster),
        }
        return Response(explanations.SummarySerializer(found).data)

    @extend_schema(parameters=[requests.AfterQuery], responses=shapes.ResultsSerializer)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def results(self, request: Request, pk: str) -> Response:
        """The files that its jobs left in scratch folders, in order of arrival. Private."""
        asked, cluster = query(request, requests.AfterQuery), self._own(pk, "a job's files")
        results = (
            Result.objects.filter(container__attempt__application__cluster=cluster)
            .filter(id__gt=asked["after"])
            .exclude(container__ending__in=_INTERRUPTED)
            .order_by("id")
        )
        found = columns(results, shapes.ResultSerializer)[: asked["page_size"]]
        return Response({"results": as_objects(shapes.ResultSerializer, found)})

    def _own(self, pk: str, what: str) -> JobCluster:
        cluster = rows.find_cluster(pk, bare=True)
        require_private(self.request.user, cluster.owner_id, what)
        return cluster
