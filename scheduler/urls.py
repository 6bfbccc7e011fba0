from clustermgr.web.routes import routes
from scheduler.views import pages

urlpatterns = [
    *routes(pages.scheduler, "scheduler", "cluster/scheduler"),
    *routes(pages.queue, "queue", "cluster/queue", "cluster/queue/<str:name>"),
]
