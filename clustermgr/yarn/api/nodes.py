import re

from msgspec import Struct
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller, require_administrator
from clustermgr.control import membership
from clustermgr.core.errors import BadInput, NotFound
from clustermgr.core.resources import Resources
from clustermgr.yarn.api.base import YarnViewSet, require_scheduler
from clustermgr.yarn.documents import present, unwrapped, wrapped
from clustermgr.yarn.errors import IllegalArgument
from clustermgr.yarn.filters import NodeStateFilter
from clustermgr.yarn.parsers import read
from clustermgr.yarn.serializers.nodes import node_infos
from clustermgr.yarn.serializers.values import resource
from clustermgr.yarn.submission import Resource
from nodes.models import Node


class ResourceOption(Struct):
    resource: Resource


def find_node(node_id: str) -> Node:
    if node := Node.objects.filter(name=node_id.removesuffix(":0")).first():
        return node
    if not re.fullmatch(r"[^:]+:[0-9]+", node_id):
        raise IllegalArgument(f"Invalid NodeId [{node_id}]. Expected host:port")
    raise NotFound(f"nodeId, {node_id}, is not found")


class NodeViewSet(YarnViewSet):
    queryset = Node.objects.order_by("name")
    filterset_class = NodeStateFilter

    def list(self, request: Request) -> Response:
        require_scheduler()
        nodes = node_infos(self.filter_queryset(self.get_queryset()))
        return wrapped("nodes", present({"node": [*nodes]}))

    def retrieve(self, request: Request, node_id: str) -> Response:
        require_scheduler()
        [node] = node_infos(Node.objects.filter(pk=find_node(node_id).pk))
        return wrapped("node", node)

    def resize(self, request: Request, node_id: str) -> Response:
        require_administrator(request.user, "resize a node")
        node, asked = find_node(node_id), read(request.data, ResourceOption).resource
        if not asked.v_cores or not asked.memory:
            raise BadInput("resource needs memory and vCores above 0. To empty a node, drain it.")
        gpus, present_gpus = asked.gpus(), node.facts.capacity.gpus if node.facts else 0
        if gpus is not None and gpus > present_gpus:
            raise BadInput(f"{node} has {present_gpus} GPUs, so it cannot be given {gpus}.")
        size = Resources(asked.v_cores, asked.memory, node.gpus if gpus is None else gpus)
        membership.resize(node, caller(request), size)
        return unwrapped("resourceInfo", resource(node.capacity))
