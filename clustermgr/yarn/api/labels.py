from collections import defaultdict
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from msgspec import Struct
from rest_framework.permissions import SAFE_METHODS
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller, is_administrator
from clustermgr.control import membership
from clustermgr.core.errors import BadInput
from clustermgr.yarn.api.base import YarnViewSet
from clustermgr.yarn.api.nodes import find_node
from clustermgr.yarn.documents import stringified
from clustermgr.yarn.errors import NotAdministrator, named_in_the_request
from clustermgr.yarn.parsers import each, read
from clustermgr.yarn.serializers.nodes import label_info
from clustermgr.yarn.serializers.values import least, resource
from nodes import labels
from nodes.models import Node, NodeLabel
from scheduler import queue_report


class LabelInfo(Struct):
    name: str
    exclusivity: bool = True


class NewLabels(Struct, rename="camel"):
    node_label_info: LabelInfo | list[LabelInfo]


class Labelling(Struct, rename="camel"):
    node_id: str
    labels: str | list[str] | None = None


class Labellings(Struct, rename="camel"):
    node_to_labels: Labelling | list[Labelling]


def _labelled() -> QuerySet[Node]:
    nodes = Node.objects.exclude(label=None).select_related("label").order_by("name")
    return nodes.only("name", "label__name", "label__exclusive")


def _named(request: Request) -> list[str]:
    return [name for name in map(str.strip, request.query_params.getlist("labels")) if name]


class LabelViewSet(YarnViewSet):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)
        if request.method not in SAFE_METHODS and not is_administrator(request.user):
            raise NotAdministrator(f"User {request.user} not authorized to change node labels")

    def all_labels(self, request: Request) -> Response:
        report = queue_report.report()
        infos = []
        for label in NodeLabel.objects.filter(name__in=report.totals):
            total, used = report.totals[label.name], report.root.use_in(label.name).used
            available = resource(total - least(total, used))
            infos.append({**label_info(label), "partitionInfo": {"resourceAvailable": available}})
        return stringified("nodeLabelsInfo", {"nodeLabelInfo": infos})

    def of_node(self, request: Request, node_id: str) -> Response:
        label = find_node(node_id).label
        return stringified("nodeLabelsInfo", {"nodeLabelInfo": label and label_info(label)})

    def by_node(self, request: Request) -> Response:
        entries = [
            {"key": node.yarn_id, "value": {"nodeLabelInfo": label_info(node.label)}}
            for node in _labelled()
            if node.label
        ]
        return stringified("nodeToLabelsInfo", {"nodeToLabels": {"entry": entries}})

    def by_label(self, request: Request) -> Response:
        names = _named(request)
        nodes: dict[NodeLabel, list[str]] = defaultdict(list)
        for node in _labelled():
            if node.label and (not names or node.label.name in names):
                nodes[node.label].append(node.yarn_id)
        entries = [{"key": label_info(label), "value": {"nodes": nodes[label]}} for label in nodes]
        return stringified("labelsToNodesInfo", {"labelsToNodes": {"entry": entries}})

    @transaction.atomic
    def add(self, request: Request) -> Response:
        for new in each(read(request.data, NewLabels).node_label_info):
            known = NodeLabel.objects.filter(name=new.name.strip()).first()
            if known is None:
                labels.add(new.name.strip(), exclusive=new.exclusivity, actor=caller(request))
            elif known.exclusive != new.exclusivity:
                raise BadInput(f'The label "{known}" exists with the other exclusivity.')
        return Response()

    @transaction.atomic
    def remove(self, request: Request) -> Response:
        for name in dict.fromkeys(_named(request)):
            with named_in_the_request():
                label = labels.find(name)
            for node in label.nodes.order_by("pk"):
                membership.set_label(node, caller(request), None)
            labels.remove(label, actor=caller(request))
        return Response()

    def replace(self, request: Request, node_id: str) -> Response:
        self._set(find_node(node_id), _named(request))
        return Response()

    @transaction.atomic
    def replace_many(self, request: Request) -> Response:
        with named_in_the_request():
            stated = each(read(request.data, Labellings).node_to_labels)
            wanted = {find_node(entry.node_id): each(entry.labels) for entry in stated}
        for node in sorted(wanted, key=lambda node: node.pk):  # the order in which rows are locked
            self._set(node, wanted[node])
        return Response()

    def _set(self, node: Node, names: list[str]) -> None:
        if len(set(names)) > 1:
            raise BadInput(f"A node has one label at most, but {node} is given {len(names)}.")
        with named_in_the_request():
            membership.set_label(node, caller(self.request), min(names, default=None))
