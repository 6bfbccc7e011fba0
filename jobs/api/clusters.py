from drf_spectacular.utils import OpenApiExample, OpenApiParameter, extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import IsUser, IsUserOrPublicRead, caller, require_private
from clustermgr.control import handover, why
from clustermgr.control.submit import MAX_KEY_LENGTH, Submitted, reserve_cluster_id, submit
from clustermgr.core.specs import JobSpec, Submission
from clustermgr.core.states import Status
from clustermgr.web import longpoll, topics
from clustermgr.web.api import WaitQuery, as_objects, body, columns, query, shared
from clustermgr.web.parsers import check_depth
from jobs import summary
from jobs.api import rows
from jobs.api.extras import JobClusterExtras
from jobs.api.waiting import Upstream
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
FOLLOWER = OpenApiParameter(
    "Clustermgr-Follower",
    str,
    OpenApiParameter.HEADER,
    description="Give 1 to promise a POST to delivered/, which dependents then wait for.",
)


class JobClusterViewSet(ListModelMixin, JobClusterExtras):
    """Job clusters, newest first. Each is one submission."""

    queryset = rows.clusters()
    serializer_class = shapes.JobClusterSerializer
    filterset_class = JobClusterFilter
    permission_classes = [IsUserOrPublicRead]
    lookup_value_regex = "[0-9]{1,18}"

    @extend_schema(
        request=Submission,
        parameters=[IDEMPOTENCY_KEY, FOLLOWER, WaitQuery],
        responses={200: shapes.SubmittedSerializer, 201: shapes.SubmittedSerializer},
        examples=[OpenApiExample("One job", {"command": ["echo", "hi"]}, request_only=True)],
    )
    def create(self, request: Request) -> Response:
        """Submit a job cluster. Only `command` is needed. With `wait`, answer when it has ended."""
        seconds = shared(WaitQuery).run_validation(request.query_params)["wait"]
        notes = longpoll.notes(request)
        submitted = notes["submitted"] = notes.get("submitted") or _submit(request)
        cluster = rows.find_cluster(submitted.cluster.pk)
        upstream = Upstream(cluster)
        cluster.notices, cluster.stuck = submitted.notices, upstream.is_stuck
        if _is_active(cluster):
            upstream.wait(request, [topics.cluster(cluster.pk)], seconds)
        shown = shared(shapes.SubmittedSerializer).shown_to(request.user, cluster)
        return Response(shown, status=201 if submitted.created else 200)

    @extend_schema(request=None, responses=explanations.NewIdSerializer)
    @action(["POST"], detail=False, url_path="new-id")
    def new_id(self, request: Request) -> Response:
        """An id for a submission's `id`. Nothing is stored until it is used."""
        return Response({"id": reserve_cluster_id()})

    @extend_schema(parameters=[requests.ClusterQuery], responses=shapes.OneJobClusterSerializer)
    def retrieve(self, request: Request, pk: str) -> Response:
        """A job cluster and its counts. With `wait`, a long poll for its end or for a change."""
        asked = query(request, requests.ClusterQuery)
        cluster = rows.find_cluster(pk)
        upstream = Upstream(cluster)
        cluster.stuck = upstream.is_stuck
        if asked["until"] == "changed":
            has_news = cluster.last_event > asked["after"]
        else:
            has_news = not _is_active(cluster)
        if not has_news:
            upstream.wait(request, [topics.cluster(cluster.pk)], asked["wait"])
        return Response(shared(shapes.OneJobClusterSerializer).shown_to(request.user, cluster))

    @extend_schema(parameters=[requests.EventsQuery], responses=shapes.EventsSerializer)
    @action(["GET"], detail=True)
    def events(self, request: Request, pk: str) -> Response:
        """Its events in order, numbered from 1 without gaps. With `wait`, a long poll."""
        asked, cluster = query(request, requests.EventsQuery), rows.find_cluster(pk, bare=True)
        events, upstream = [], Upstream(cluster)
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
            upstream.wait(request, [topics.cluster(cluster.pk)], asked["wait"])
        return Response(
            {
                "results": events,
                "last_event": cluster.last_event,
                "counts": cluster.status_counts,
                "stuck": upstream.is_stuck,
            }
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
        """Why its jobs wait, are held or were removed, with a count for each reason. Private."""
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
            Result.objects.for_owners()
            .filter(container__attempt__application__cluster=cluster, id__gt=asked["after"])
            .order_by("id")
        )
        found = columns(results, shapes.ResultSerializer)[: asked["page_size"]]
        return Response({"results": as_objects(shapes.ResultSerializer, found)})

    @extend_schema(request=requests.Delivered, responses={204: None})
    @action(["POST"], detail=True, permission_classes=[IsUser])
    def delivered(self, request: Request, pk: str) -> Response:
        """Say that its results are home, so that the jobs that read them there may start."""
        cluster, word = self._own(pk, "a job's files"), body(request, requests.Delivered)
        handover.confirm_delivery(cluster, word.last_event, word.problem)
        return Response(status=204)

    @extend_schema(responses=shapes.PathsSerializer)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def inputs(self, request: Request, pk: str) -> Response:
        """The files and folders to send again once it `awaits_inputs`. Private."""
        return Response({"paths": handover.paths_to_send(self._own(pk, "a job's files"))})

    @extend_schema(request=requests.SentFiles, responses={204: None})
    @inputs.mapping.post
    def send_inputs(self, request: Request, pk: str) -> Response:
        """Name the uploads of the files that are there now, and let its jobs start."""
        cluster, sent = self._own(pk, "a job's files"), body(request, requests.SentFiles).files
        files = {each.path: handover.File(each.digest, each.executable) for each in sent}
        handover.take_inputs(cluster, caller(request), files)
        return Response(status=204)

    def _own(self, pk: str, what: str) -> JobCluster:
        cluster = rows.find_cluster(pk, bare=True)
        require_private(self.request.user, cluster.owner_id, what)
        return cluster


def _submit(request: Request) -> Submitted:
    key = request.headers.get(IDEMPOTENCY_KEY.name, "")
    submission = body(request, Submission)
    check_depth(change.fields for change in submission.changes)
    followed = request.headers.get(FOLLOWER.name) == "1"
    return submit(submission, caller(request), idempotency_key=key, followed=followed)


def _is_active(cluster: JobCluster) -> bool:
    counts = cluster.status_counts
    return bool(counts[Status.IDLE] or counts[Status.RUNNING])
