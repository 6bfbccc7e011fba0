from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.core.errors import BadInput
from clustermgr.yarn import filters
from clustermgr.yarn.api.base import YarnViewSet, require_scheduler
from clustermgr.yarn.documents import stringified, wrapped
from clustermgr.yarn.serializers.capacity import capacity_scheduler
from clustermgr.yarn.serializers.cluster import (
    cluster_info,
    cluster_metrics,
    job_counts,
    stat_items,
)
from clustermgr.yarn.serializers.fair import fair_scheduler, fifo_scheduler
from jobs.models import JobCluster
from nodes.models import Installation
from scheduler import queue_report
from scheduler.policies.config import Kind

_SHAPES = {Kind.FAIR: fair_scheduler, Kind.FIFO: fifo_scheduler}


class ClusterViewSet(YarnViewSet):
    def info(self, request: Request) -> Response:
        return wrapped("clusterInfo", cluster_info(Installation.load()))

    def metrics(self, request: Request) -> Response:
        return wrapped("clusterMetrics", cluster_metrics(queue_report.report()))

    def scheduler(self, request: Request) -> Response:
        require_scheduler()
        report = queue_report.report()
        shape = _SHAPES.get(report.kind, capacity_scheduler)
        return wrapped("scheduler", {"schedulerInfo": shape(report)})

    def userinfo(self, request: Request) -> Response:
        user = request.user.get_username() or "dr.who"
        return stringified("clusterUserInfo", {"rmLoginUser": "clustermgr", "requestedUser": user})

    def appstatistics(self, request: Request) -> Response:
        states = filters.app_states(request.query_params, "states") or filters.APP_STATES
        kinds = {kind.lower() for kind in filters.items(request.query_params, "applicationTypes")}
        if len(kinds) > 1:
            raise BadInput("we temporarily support at most one applicationType")
        kind, clusters = min(kinds, default="*"), JobCluster.objects.all()
        counts = job_counts(clusters.filter(application_type__iexact=kind) if kinds else clusters)
        return wrapped("appStatInfo", {"statItem": stat_items(counts, states, kind)})
