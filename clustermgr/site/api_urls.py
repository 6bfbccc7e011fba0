"""The routes under /api/v1/."""

from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from clustermgr.accounts.api import LoginViewSet, TokenViewSet, UserViewSet
from clustermgr.dags.api import DagViewSet
from clustermgr.notifications.api import AddressViewSet, MessageViewSet
from clustermgr.samples.api import FiguresViewSet
from clustermgr.schedules.api import ScheduleViewSet
from clustermgr.site.api_docs import SchemaView, api_docs
from clustermgr.tunnels.api import TunnelViewSet
from clustermgr.web.errors import no_such_route
from jobs.api.applications import ApplicationViewSet
from jobs.api.clusters import JobClusterViewSet
from jobs.api.files import FileViewSet
from jobs.api.history import AttemptViewSet, ContainerViewSet, EventViewSet
from jobs.api.usage import UsageViewSet
from nodes.api import LabelViewSet, NodeViewSet
from scheduler.api import QueueViewSet

app_name = "api"

router = SimpleRouter()
for prefix, viewset in {
    "job-clusters": JobClusterViewSet,
    "applications": ApplicationViewSet,
    "dags": DagViewSet,
    "schedules": ScheduleViewSet,
    "attempts": AttemptViewSet,
    "containers": ContainerViewSet,
    "events": EventViewSet,
    "files": FileViewSet,
    "tunnels": TunnelViewSet,
    "usage": UsageViewSet,
    "figures": FiguresViewSet,
    "nodes": NodeViewSet,
    "labels": LabelViewSet,
    "queues": QueueViewSet,
    "notifications/addresses": AddressViewSet,
    "notifications/messages": MessageViewSet,
    "users": UserViewSet,
    "tokens": TokenViewSet,
    "login": LoginViewSet,
}.items():
    router.register(prefix, viewset, basename=prefix)

urlpatterns = [
    *router.urls,
    path("schema/", SchemaView.as_view(), name="schema"),
    path("docs/", api_docs, name="docs"),
    re_path("", no_such_route),
]
