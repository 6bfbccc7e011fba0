from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller, require_private
from clustermgr.control import dags
from clustermgr.core.dags import DagNews, DagReport, NewDag
from clustermgr.core.errors import NotFound
from clustermgr.dags import progress
from clustermgr.dags.models import Dag, DagNode
from clustermgr.web import longpoll, topics
from clustermgr.web.api import ApiViewSet, WaitQuery, as_objects, body, columns, query
from jobs.api import rows
from jobs.api.clusters import IDEMPOTENCY_KEY


class DagNodeSerializer(serializers.ModelSerializer):
    class Meta:
        model = DagNode
        fields = ["name", *dags.PROGRESS_FIELDS]


class DagSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    host = serializers.CharField(help_text="Where its runner is.")
    heard_at = serializers.DateTimeField()
    summary = serializers.CharField()
    links = serializers.ListField(help_text="Pairs of parents and children, by their numbers.")
    nodes = DagNodeSerializer(many=True)


class StoredDagSerializer(serializers.Serializer):
    id = serializers.IntegerField()
    submitted_at = serializers.DateTimeField()
    notices = serializers.ListField(child=serializers.CharField())


class DagViewSet(ApiViewSet):
    """DAGs, by the ids of the job clusters that stand for them."""

    lookup_value_regex = "[0-9]{1,18}"
    lookup_url_kwarg = "id"

    @extend_schema(
        request=NewDag, parameters=[IDEMPOTENCY_KEY], responses={201: StoredDagSerializer}
    )
    def create(self, request: Request) -> Response:
        """Store a DAG's shape. `clustermgr submit flow.dag` does, and then runs its nodes."""
        key = request.headers.get(IDEMPOTENCY_KEY.name, "")
        cluster, _, notices = dags.store(body(request, NewDag), caller(request), key)
        stored = {"id": cluster.pk, "submitted_at": cluster.submitted_at, "notices": notices}
        return Response(StoredDagSerializer(stored).data, status=201)

    @extend_schema(responses=DagSerializer)
    def retrieve(self, request: Request, id: str) -> Response:
        """A DAG, with all of its nodes. Private."""
        dag = Dag.objects.get(pk=self._own(id))
        nodes = columns(dag.nodes.order_by("number"), DagNodeSerializer)
        return Response(
            {"id": dag.pk, "host": dag.host, "heard_at": dag.heard_at, "links": dag.links}
            | {"summary": progress.sentence(dag), "nodes": as_objects(DagNodeSerializer, nodes)}
        )

    @extend_schema(request=DagReport, parameters=[WaitQuery], responses=DagNews)
    @action(["POST"], detail=True)
    def sync(self, request: Request, id: str) -> Response:
        """For its runner. With an empty report and `wait`, a long poll for a node's end."""
        report, seconds = body(request, DagReport), query(request, WaitQuery)["wait"]
        news, watched = dags.sync(self._own(id), report)
        is_known = (news.paused, news.removed) == (report.paused, report.removed)
        if is_known and not (news.ended or report.nodes or report.abort or report.result):
            longpoll.wait(request, map(topics.cluster, watched), seconds)
        return Response(news)

    def _own(self, id: str) -> int:
        cluster = rows.find_cluster(id, bare=True)
        require_private(self.request.user, cluster.owner_id, "a DAG's nodes")
        if not cluster.is_dag:
            raise NotFound(f"Job cluster {id} is not a DAG.")
        return cluster.pk
