from django.urls import path

from clustermgr.web.routes import routes
from nodes.views import actions, pages

urlpatterns = [
    *routes(pages.nodes, "nodes", "cluster/nodes", "cluster/nodes/<str:state>"),
    *routes(pages.labels, "node-labels", "cluster/nodelabels"),
    *routes(pages.node, "node", "cluster/node/<str:name>"),
    path("cluster/node/<str:name>/drain", actions.drain, name="drain-node"),
    path("cluster/node/<str:name>/resume", actions.resume, name="resume-node"),
]
