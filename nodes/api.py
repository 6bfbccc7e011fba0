from datetime import timedelta
from typing import Any

from django.db.models import Count, Q
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin, RetrieveModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts import audit, tokens
from clustermgr.accounts.models import Token
from clustermgr.accounts.permissions import AdministratorsWrite, caller
from clustermgr.control import drains, membership
from clustermgr.core.errors import BadInput
from clustermgr.core.resources import Resources
from clustermgr.web.api import ApiViewSet, as_objects, body, columns
from nodes import labels, serializers
from nodes.filters import NodeFilter, NodeLabelFilter
from nodes.models import Node, NodeLabel

_NOT_FOR_MONITORS = {"outside", "facts", "status", "address", "attributes", "gpu_isolation"}


class NodeViewSet(ApiViewSet):
    """Nodes. Name one as `host` or `host:0`."""

    queryset = Node.objects.select_related("label", "drained_by")
    serializer_class = serializers.NodeDetailSerializer
    filterset_class = NodeFilter
    permission_classes = [AdministratorsWrite]
    lookup_field = ordering = "name"

    def get_object(self) -> Node:
        return Node.objects.select_related("label", "drained_by").named(self.kwargs["name"])

    @extend_schema(responses=serializers.NodeSerializer(many=True))
    def list(self, request: Request) -> Response:
        """Nodes by name. Removed ones are listed only with `retired=true`."""
        nodes = self.filter_queryset(self.get_queryset())
        if "retired" not in request.query_params:
            nodes = nodes.filter(retired=False)
        page = self.paginate_queryset(columns(nodes, serializers.NodeColumnsSerializer))
        shown = as_objects(serializers.NodeColumnsSerializer, page or ())
        return self.get_paginated_response(self._for_caller(shown))

    def retrieve(self, request: Request, name: str) -> Response:
        """A node, with what its agent last said about it."""
        return self._shown()

    def destroy(self, request: Request, name: str) -> Response:
        """Remove a node that runs nothing or is LOST. Its token stops working."""
        membership.remove(self.get_object(), caller(request))
        return Response(status=204)

    @extend_schema(request=serializers.Drain, responses=serializers.NodeWithNoticeSerializer)
    @action(["POST"], detail=True)
    def drain(self, request: Request, name: str) -> Response:
        """Give it, or one of its GPUs, no new work, and let what runs there finish."""
        asked, node = body(request, serializers.Drain), self.get_object()
        seconds = asked.deadline_seconds
        if asked.gpu is not None:
            if seconds is not None:
                message = "A deadline is for a whole node. To free one GPU, requeue its jobs."
                raise BadInput(message, field="deadline_seconds")
            membership.drain_gpu(node, caller(request), asked.gpu, asked.reason)
            return self._shown(notice=drains.about_gpu_drain(node, asked.gpu))
        deadline = None if seconds is None else timezone.now() + timedelta(seconds=seconds)
        membership.drain(node, caller(request), asked.reason, deadline)
        return self._shown(notice=drains.about_drain(self.get_object()))

    @extend_schema(request=serializers.Resume, responses=serializers.NodeWithNoticeSerializer)
    @action(["POST"], detail=True)
    def resume(self, request: Request, name: str) -> Response:
        """End the drain of a node and of all its GPUs, or of one GPU."""
        gpu, node = body(request, serializers.Resume).gpu, self.get_object()
        if gpu is not None:
            membership.resume_gpu(node, caller(request), gpu)
            return self._shown(notice=drains.about_gpu_resume(node, gpu))
        cards = " Its drained GPUs are resumed too." if node.drained_gpus else ""
        membership.resume(node, caller(request))
        return self._shown(notice=drains.about_resume(self.get_object()) + cards)

    @extend_schema(request=serializers.Labelling)
    @action(["POST"], detail=True)
    def label(self, request: Request, name: str) -> Response:
        """Give it a label, or none."""
        label = body(request, serializers.Labelling).label
        membership.set_label(self.get_object(), caller(request), label)
        return self._shown()

    @extend_schema(request=serializers.Resizing)
    @action(["POST"], detail=True)
    def resize(self, request: Request, name: str) -> Response:
        """Schedule it at another size than its agent reports, or with null at that again."""
        size = body(request, serializers.Resizing).size
        resources = Resources(size.cpus, size.memory_mib, size.gpus) if size else None
        membership.resize(self.get_object(), caller(request), resources)
        return self._shown()

    @extend_schema(request=serializers.NewJoinCode, responses={201: serializers.JoinCodeSerializer})
    @action(["POST"], detail=False, url_path="join-codes")
    def join_codes(self, request: Request) -> Response:
        """Make the code with which a machine joins."""
        seconds = body(request, serializers.NewJoinCode).expires_in_seconds
        issued = tokens.issue(
            Token.Kind.JOIN,
            name=f"join code by {request.user}",
            lifetime=timedelta(seconds=seconds) if seconds else tokens.JOIN_LIFETIME,
        )
        described = audit.fields_of(issued.token, "kind", "name", "expires_at")
        audit.record(caller(request), issued.token, None, described)
        return Response({"code": issued.code, "expires_at": issued.token.expires_at}, status=201)

    def _shown(self, **more: str) -> Response:
        return Response(self._for_caller([self.get_serializer(self.get_object()).data])[0] | more)

    def _for_caller(self, nodes: Any) -> Any:
        """Monitors see no accounts, programs or mounts."""
        nodes = list(map(serializers.with_words, nodes))
        serializers.add_cards(nodes)
        if not self.request.user.is_authenticated:
            for node in nodes:
                node.update(dict.fromkeys(node.keys() & _NOT_FOR_MONITORS))
                for card in node["cards"]:
                    card["outside"] = [{"account": "someone"}] if card["outside"] else []
        return nodes


class LabelViewSet(ListModelMixin, RetrieveModelMixin, ApiViewSet):
    """Node labels, by name."""

    queryset = NodeLabel.objects.annotate(node_count=Count("nodes", filter=Q(nodes__retired=False)))
    serializer_class = serializers.LabelSerializer
    filterset_class = NodeLabelFilter
    permission_classes = [AdministratorsWrite]
    lookup_field = ordering = "name"

    def get_object(self) -> NodeLabel:
        return self.get_queryset().get(pk=labels.find(self.kwargs["name"]).pk)

    @extend_schema(request=serializers.NewLabel)
    def create(self, request: Request) -> Response:
        """Add a label. An exclusive one's nodes run only the jobs that ask for it."""
        new = body(request, serializers.NewLabel)
        added = labels.add(new.name, exclusive=new.exclusive, actor=caller(request))
        label = self.get_queryset().get(pk=added.pk)
        return Response(self.get_serializer(label).data, status=201)

    @extend_schema(request=serializers.LabelChange)
    def partial_update(self, request: Request, name: str) -> Response:
        """Make a label exclusive, or let its nodes lend their idle room."""
        label = self.get_object()
        with audit.changing(caller(request), label):
            label.exclusive = body(request, serializers.LabelChange).exclusive
            label.save(update_fields=["exclusive"])
        return Response(self.get_serializer(label).data)

    def destroy(self, request: Request, name: str) -> Response:
        """Remove a label that no node or queue uses."""
        labels.remove(self.get_object(), actor=caller(request))
        return Response(status=204)
