from importlib.util import find_spec

from django.contrib import admin
from django.urls import include, path

from clustermgr.web.health import healthz
from clustermgr.web.metrics import MetricsView

handler500 = "clustermgr.web.errors.server_error"

urlpatterns = [
    path("healthz", healthz, name="healthz"),
    path("metrics", MetricsView.as_view(), name="metrics"),
    path("api/v1/", include("clustermgr.api_urls")),
    path("admin/", admin.site.urls),
]
for prefix, module in [
    ("agent/", "scheduler.agent_api"),
    ("", "clustermgr.yarn.urls"),
    ("", "clustermgr.web.urls"),
    ("", "clustermgr.accounts.urls"),
    ("", "nodes.urls"),
    ("", "jobs.urls"),
    ("", "scheduler.urls"),
]:
    if find_spec(module.rpartition(".")[0]) and find_spec(module):
        urlpatterns.append(path(prefix, include(module)))
