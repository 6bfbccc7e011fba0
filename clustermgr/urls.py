from django.contrib import admin
from django.urls import include, path

from clustermgr.site.health import healthz
from clustermgr.site.metrics import MetricsView

# Here and not at start-up, since a scheduler would hold the admin and DRF for nothing: 10 MiB.
admin.autodiscover()
handler500 = "clustermgr.web.errors.server_error"

urlpatterns = [
    path("agent/", include("clustermgr.control.agent_api")),
    path("api/v1/", include("clustermgr.site.api_urls")),
    path("healthz", healthz, name="healthz"),
    path("metrics", MetricsView.as_view(), name="metrics"),
    path("admin/", admin.site.urls),
    path("", include("clustermgr.yarn.urls")),
    path("", include("clustermgr.site.urls")),
    path("", include("clustermgr.accounts.urls")),
    path("", include("clustermgr.notifications.urls")),
    path("", include("clustermgr.schedules.urls")),
    path("", include("nodes.urls")),
    path("", include("jobs.urls")),
    path("", include("scheduler.urls")),
]
