from django.urls import path

from clustermgr.web.routes import routes
from jobs.views import actions, applications, clusters, lists, output, pipelines, usage

urlpatterns = [
    *routes(
        lists.applications, "applications", "cluster/apps", "cluster/apps/<str:state>", "cluster"
    ),
    *routes(applications.application, "application", "cluster/app/<str:name>"),
    *routes(applications.attempt, "attempt", "cluster/appattempt/<str:name>"),
    *routes(applications.container, "container", "cluster/container/<str:name>"),
    path("cluster/container/<str:name>/output", output.more_output, name="more-output"),
    path("cluster/container/<str:name>/download", output.download_output, name="download-output"),
    path("cluster/result/<int:result_id>", output.download_result, name="download-result"),
    *routes(lists.job_clusters, "job-clusters", "cluster/job-clusters"),
    *routes(clusters.job_cluster, "job-cluster", "cluster/job-clusters/<int:cluster_id>"),
    path(
        "cluster/job-clusters/<int:cluster_id>.csv",
        clusters.job_cluster_csv,
        name="job-cluster-csv",
    ),
    path("cluster/job-clusters/<int:cluster_id>/pipeline", pipelines.pipeline, name="pipeline"),
    path("cluster/jobs/<str:name>", actions.act, name="act"),
    *routes(usage.usage, "usage", "cluster/usage"),
    path("cluster/usage.csv", usage.usage_csv, name="usage-csv"),
]
