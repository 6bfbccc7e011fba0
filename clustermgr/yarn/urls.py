import re
from typing import Any

from django.urls import URLPattern, re_path

from clustermgr.yarn.api.app_settings import AppSettingsViewSet as AppSettings
from clustermgr.yarn.api.apps import AppViewSet
from clustermgr.yarn.api.attempts import AttemptViewSet, ContainerViewSet, container_logs
from clustermgr.yarn.api.base import NoSuchRoute
from clustermgr.yarn.api.cluster import ClusterViewSet
from clustermgr.yarn.api.labels import LabelViewSet
from clustermgr.yarn.api.nodes import NodeViewSet


def route(path: str, viewset: Any, **actions: str) -> URLPattern:
    """A last slash is optional, and is served without a redirect."""
    pattern = re.sub(r"<(\w+)>", r"(?P<\1>[^/]+)", path)
    return re_path(f"^ws/v1/cluster{pattern}/?$", viewset.as_view(actions))


APP = "/apps/<app_id>"
ATTEMPT = f"{APP}/appattempts/<attempt_id>"

urlpatterns = [
    route("", ClusterViewSet, get="info"),
    route("/info", ClusterViewSet, get="info"),
    route("/metrics", ClusterViewSet, get="metrics"),
    route("/scheduler", ClusterViewSet, get="scheduler"),
    route("/userinfo", ClusterViewSet, get="userinfo"),
    route("/appstatistics", ClusterViewSet, get="appstatistics"),
    route("/nodes", NodeViewSet, get="list"),
    route("/nodes/<node_id>", NodeViewSet, get="retrieve"),
    route("/nodes/<node_id>/resource", NodeViewSet, post="resize"),
    route("/apps", AppViewSet, get="list", post="create"),
    route("/apps/new-application", AppViewSet, post="new_application"),
    route(APP, AppViewSet, get="retrieve"),
    route(f"{APP}/state", AppSettings, get="state", put="kill"),
    route(f"{APP}/queue", AppSettings, get="queue", put="move"),
    route(f"{APP}/priority", AppSettings, get="priority", put="set_priority"),
    route(f"{APP}/timeouts", AppSettings, get="timeouts"),
    route(f"{APP}/timeouts/<kind>", AppSettings, get="timeout"),
    route(f"{APP}/timeout", AppSettings, put="set_timeout"),
    route(f"{APP}/appattempts", AttemptViewSet, get="list"),
    route(ATTEMPT, AttemptViewSet, get="retrieve"),
    route(f"{ATTEMPT}/containers", ContainerViewSet, get="list"),
    route(f"{ATTEMPT}/containers/<container_id>", ContainerViewSet, get="retrieve"),
    route("/containers/<container_id>/signal/<command>", ContainerViewSet, post="signal"),
    route("/get-node-labels", LabelViewSet, get="all_labels"),
    route("/get-node-to-labels", LabelViewSet, get="by_node"),
    route("/label-mappings", LabelViewSet, get="by_label"),
    route("/add-node-labels", LabelViewSet, post="add"),
    route("/remove-node-labels", LabelViewSet, post="remove"),
    route("/replace-node-to-labels", LabelViewSet, post="replace_many"),
    route("/nodes/<node_id>/get-labels", LabelViewSet, get="of_node"),
    route("/nodes/<node_id>/replace-labels", LabelViewSet, post="replace"),
    re_path("^ws/", NoSuchRoute.as_view(dict.fromkeys(("get", "post", "put", "delete"), "refuse"))),
    re_path(r"^node/containerlogs/(?P<container_id>\w+)/", container_logs),
]
