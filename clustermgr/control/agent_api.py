"""The routes that agents call. A node's token reaches only that node's work."""

import re
from typing import cast

import msgspec
from django.contrib.auth.decorators import login_not_required
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import path, re_path
from django.views.decorators.csrf import csrf_exempt
from rest_framework import status
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from clustermgr.accounts import tokens
from clustermgr.accounts.authentication import TokenAuthentication, secret_in
from clustermgr.accounts.models import Token
from clustermgr.accounts.permissions import HasJoinToken, HasNodeToken
from clustermgr.control import membership
from clustermgr.control.sync import can_wait, sync
from clustermgr.core.bundles import Bundle
from clustermgr.core.errors import Forbidden, NotFound, Unreachable
from clustermgr.core.messages import JoinRequest, SyncRequest
from clustermgr.quotas import room
from clustermgr.tunnels import relay
from clustermgr.web import errors, limits, longpoll, topics
from clustermgr.web.parsers import decode
from clustermgr.web.queries import Argument, Compiled
from jobs import files
from nodes.models import Node

_NODE = Compiled(Node.objects.filter(token=Argument("token"), retired=False))
_NODE_BY_DIGEST = Compiled(
    Node.objects.select_related("token").filter(
        token__digest=Argument("digest"), token__kind=Token.Kind.NODE.value, retired=False
    )
)


class AgentView(APIView):
    authentication_classes = [TokenAuthentication]
    permission_classes = [HasNodeToken]

    def node(self) -> Node:
        if node := _NODE.first(token=cast(Token, self.request.auth).pk):
            return node
        raise Forbidden("This token's node was removed. Join again with a new code.")


class JoinView(AgentView):
    permission_classes = [HasJoinToken]

    def post(self, request: Request) -> Response:
        code = cast(Token, request.auth)
        return Response(membership.join(decode(request.read(), JoinRequest), code))


class SyncRefusal(AgentView):
    """Says, as any other route would, what is wrong with a sync that `sync_view` leaves."""

    def post(self, request: Request) -> HttpResponseBase:
        self.node()
        return errors.UNAVAILABLE.response()  # its token has only just become good


@csrf_exempt
@login_not_required
def sync_view(request: HttpRequest) -> HttpResponseBase:
    """Outside DRF, and with one lookup for token and node: DRF adds a sixth to a heartbeat."""
    try:
        secret = secret_in(request.META.get("HTTP_AUTHORIZATION", "")) or ""
        node = _NODE_BY_DIGEST.first(digest=tokens.digest_of(secret))
        if request.method == "POST" and node and node.token and tokens.is_usable(node.token):
            return _answer_sync(request, node)
    except Unreachable as busy:
        return errors.Problem(503, str(busy)).response()
    except Exception as error:
        if problem := errors.problem_of(error, request.method):
            return problem.response()
        raise
    return SyncRefusal.as_view()(request)


def _answer_sync(request: HttpRequest, node: Node) -> HttpResponse:
    message = decode(_without_nul(request.read()), SyncRequest)
    reply = sync(node, message)
    if can_wait(message, reply):
        longpoll.wait(request, [topics.node(node.pk)], reply.heartbeat_seconds)
        return HttpResponse(status=status.HTTP_204_NO_CONTENT)
    return HttpResponse(msgspec.json.encode(reply), content_type="application/json")


class _FilesView(AgentView):
    def needed(self, digests: list[str]) -> set[str]:
        return files.needed_by(membership.live_on(self.node()), digests)

    def require_room(self, size: int) -> None:
        live = membership.live_on(self.node())
        owners = set(live.values_list("attempt__application__cluster__owner", flat=True))
        if not owners:
            raise Forbidden("No job is on this node, so it has no results to send.")
        room.require_for_result(size, owners)


class FileView(_FilesView):
    def get(self, request: Request, digest: str) -> HttpResponseBase:
        if not self.needed([digest]):
            raise NotFound(f"No job on this node has the input {digest}.")
        return files.download(digest)

    def put(self, request: Request, digest: str) -> Response:
        self.require_room(limits.declared_length(request._request))
        files.store(digest, request)
        return Response(status=status.HTTP_204_NO_CONTENT)


class SmallFilesView(_FilesView):
    def get(self, request: Request) -> Response:
        digests = files.digests_in(request.query_params.get("digests", ""))
        return Response(files.read_small(self.needed(digests)))

    def post(self, request: Request) -> Response:
        bundle = decode(request.read(), Bundle)
        self.require_room(sum(len(file.content) for file in bundle.files))
        files.store_small(bundle)
        return Response(status=status.HTTP_204_NO_CONTENT)


class TunnelView(AgentView):
    def get(self, request: Request, call: str) -> HttpResponseBase:
        relay.hand_over(request._request, relay.Answering(self.node().pk, call))
        return relay.NOT_UPGRADED.response()


def _without_nul(body: bytes) -> bytes:
    """Jobs can get one into a message. Refusing it would stop all of their node's reports."""
    return (
        re.sub(rb"(?<!\\)((?:\\\\)*)\\u0000", rb"\1\\ufffd", body) if b"\\u0000" in body else body
    )


urlpatterns = [
    path("join", JoinView.as_view(), name="agent-join"),
    path("sync", sync_view, name="agent-sync"),
    re_path(r"^files/(?P<digest>[0-9a-f]{64})$", FileView.as_view(), name="agent-file"),
    path("files/small", SmallFilesView.as_view(), name="agent-small-files"),
    path("tunnels/<str:call>", TunnelView.as_view(), name="agent-tunnel"),
]
