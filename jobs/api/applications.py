from collections.abc import Callable
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import IsUser, IsUserOrPublicRead, caller, require_private
from clustermgr.control import actions, why
from clustermgr.core.specs import JobSpec
from clustermgr.core.states import ENDED_STATES, Stream
from clustermgr.web import topics
from clustermgr.web.api import body, query
from clustermgr.web.queries import Argument, Compiled
from jobs import output, selection, summary
from jobs.api import rows
from jobs.api.briefs import BriefJobs
from jobs.api.waiting import Upstream
from jobs.filters import ApplicationFilter
from jobs.models import Application, Container
from jobs.serializers import explanations, requests
from jobs.serializers.applications import (
    ApplicationSerializer,
    OneApplicationSerializer,
    OutputSerializer,
)
from jobs.serializers.clusters import EventSerializer, TimelineSerializer

_CONTAINER = Compiled(
    Container.objects.select_related("attempt").filter(
        attempt__application=Argument("job"),
        attempt__number=Argument("attempt"),
        rank=Argument("rank"),
    ),
    prepared=False,
)


def _on_sets(shape: type) -> Any:
    return extend_schema(request=shape, responses=explanations.OutcomeSerializer)


class ApplicationViewSet(BriefJobs):
    """Jobs, newest first. Name one as `12.3` or by its YARN id."""

    queryset = Application.objects.all()
    serializer_class = ApplicationSerializer
    filterset_class = ApplicationFilter
    permission_classes = [IsUserOrPublicRead]
    lookup_url_kwarg = "job"

    def get_queryset(self) -> QuerySet[Application]:
        return rows.jobs()

    def list(self, request: Request) -> Response:
        if request.query_params.get("cluster"):
            self.ordering = "-index"  # the same order, by the index that starts at the job cluster
        return self.page_of(self.filter_queryset(self.get_queryset()), ApplicationSerializer)

    @extend_schema(parameters=[requests.JobQuery], responses=OneApplicationSerializer)
    def retrieve(self, request: Request, job: str) -> Response:
        """A job. With `wait`, a long poll for its end or for another status."""
        asked = query(request, requests.JobQuery)
        named = selection.find_job(job)
        found: Any = self.get_queryset().get(pk=named.pk)
        upstream = Upstream(named.cluster, named.index)
        found.stuck = upstream.is_stuck and found.state not in ENDED_STATES
        if _keeps_waiting(found, asked):
            upstream.wait(request, [topics.cluster(found.cluster_id)], asked["wait"])
        return Response(OneApplicationSerializer(found, context=self.get_serializer_context()).data)

    @extend_schema(responses=TimelineSerializer)
    @action(["GET"], detail=True)
    def events(self, request: Request, job: str) -> Response:
        """Everything that has happened to it, in order."""
        found = selection.find_job(job)
        timeline = EventSerializer(summary.timeline(found), many=True).data
        owners = {found.cluster_id: found.cluster.owner_id}
        return Response({"results": rows.without_private_reasons(timeline, request.user, owners)})

    @extend_schema(responses=JobSpec)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def spec(self, request: Request, job: str) -> Response:
        """The job as it runs: edited, and with its placeholders filled. Private."""
        return Response(self._own(job, "a job's spec").spec)

    @extend_schema(responses=explanations.WhySerializer)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def why(self, request: Request, job: str) -> Response:
        """Why it waits, or how it ended and what to do. Private."""
        reason = why.explain(self._own(job, "why a job waits or failed"))
        return Response(explanations.WhySerializer(reason).data)

    @extend_schema(parameters=[requests.OutputQuery], responses=OutputSerializer)
    @action(["GET"], detail=True, permission_classes=[IsUser])
    def output(self, request: Request, job: str) -> Response:
        """The next part of its output. With `wait`, a long poll for more. Private."""
        asked, found = query(request, requests.OutputQuery), self._own(job, "a job's output")
        container, upstream = _container(found, asked), Upstream(found.cluster, found.index)
        offsets = [*asked["offset"], 0, 0]
        pieces = [
            _piece(found, container, Stream(stream), offset)
            for stream, offset in zip(asked["stream"], offsets, strict=False)
        ]
        has_news = any(piece["data"] for piece in pieces)
        is_complete = all(piece["complete"] for piece in pieces)
        if not has_news and not is_complete and _keeps_waiting(found, asked):
            waited_for = [topics.output(found.pk), topics.cluster(found.cluster_id)]
            upstream.wait(request, waited_for, asked["wait"])
        return Response(
            {
                "status": found.status,
                "attempt": container.attempt.number if container else None,
                "attempt_count": found.attempt_count,
                "notes": found.notes or [],
                "stuck": upstream.is_stuck and found.state not in ENDED_STATES,
                "pieces": pieces,
            }
        )

    @extend_schema(
        parameters=[requests.TextQuery], responses={(200, "text/plain"): OpenApiTypes.STR}
    )
    @action(["GET"], detail=True, permission_classes=[IsUser], url_path="output/text")
    def output_text(self, request: Request, job: str) -> StreamingHttpResponse:
        """One stream so far, as the job wrote it. Private."""
        asked, found = query(request, requests.TextQuery), self._own(job, "a job's output")
        container = _container(found, asked)
        text = output.all_kept(container, asked["stream"]) if container else ()
        return StreamingHttpResponse(text, content_type="text/plain; charset=utf-8")

    @_on_sets(requests.ReasonedSelection)
    @action(["POST"], detail=False)
    def remove(self, request: Request) -> Response:
        """Remove jobs. Running ones are stopped first."""
        asked = body(request, requests.ReasonedSelection)
        return _act(actions.remove, request, asked, asked.reason)

    @_on_sets(requests.ReasonedSelection)
    @action(["POST"], detail=False)
    def hold(self, request: Request) -> Response:
        """Keep jobs from running until they are released. Running ones are stopped first."""
        asked = body(request, requests.ReasonedSelection)
        return _act(actions.hold, request, asked, asked.reason)

    @_on_sets(requests.Selection)
    @action(["POST"], detail=False)
    def release(self, request: Request) -> Response:
        """Let held jobs run."""
        asked = body(request, requests.Selection)
        return _act(actions.release, request, asked)

    @_on_sets(requests.EditedSelection)
    @action(["POST"], detail=False)
    def retry(self, request: Request) -> Response:
        """Run failed jobs again, with any changes that are given."""
        asked = body(request, requests.EditedSelection)
        return _act(actions.retry, request, asked, _edit(asked))

    @_on_sets(requests.EditedSelection)
    @action(["POST"], detail=False)
    def edit(self, request: Request) -> Response:
        """Change waiting jobs, move jobs to another queue, or give running ones more time."""
        asked = body(request, requests.EditedSelection)
        return _act(actions.edit, request, asked, _edit(asked))

    @_on_sets(requests.Selection)
    @action(["POST"], detail=False)
    def requeue(self, request: Request) -> Response:
        """Stop running jobs, so that they run again. It uses no retry."""
        return _act(actions.requeue, request, body(request, requests.Selection))

    @_on_sets(requests.SignalledSelection)
    @action(["POST"], detail=False)
    def signal(self, request: Request) -> Response:
        """Send a signal, such as USR1, to running jobs."""
        asked = body(request, requests.SignalledSelection)
        return _act(actions.signal_jobs, request, asked, asked.signal)

    def _own(self, job: str, what: str) -> Application:
        found = selection.find_job(job)
        require_private(self.request.user, found.cluster.owner_id, what)
        return found


def _keeps_waiting(job: Application, asked: dict[str, Any]) -> bool:
    if statuses := asked.get("while_status"):
        return job.status in statuses
    return job.state not in ENDED_STATES


def _container(job: Application, asked: dict[str, Any]) -> Container | None:
    if "attempt" not in asked:
        return output.latest_container(job, asked["rank"])
    return _CONTAINER.first(job=job.pk, attempt=asked["attempt"], rank=asked["rank"])


def _piece(
    job: Application, container: Container | None, stream: Stream, offset: int
) -> dict[str, Any]:
    if container:
        piece = output.read(container, stream, offset)
    else:
        piece = output.Piece(b"", offset, offset, job.state in ENDED_STATES)
    return {"stream": stream, **piece._asdict()}


def _edit(asked: requests.EditedSelection) -> actions.Edit:
    return actions.Edit(**{name: getattr(asked, name) for name in actions.Edit.__struct_fields__})


def _act(
    act: Callable[..., actions.Outcome],
    request: Request,
    asked: requests.Selection | requests.EditedSelection,
    *terms: object,
) -> Response:
    only = selection.Criteria(asked.status, asked.name, asked.cause, asked.all)
    outcome = act(selection.parse(asked.ids), caller(request), *terms, only=only)
    return Response(explanations.OutcomeSerializer(outcome).data)
