import gzip
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from django.utils import timezone
from django.utils.cache import patch_vary_headers
from rest_framework.permissions import AllowAny
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from clustermgr.accounts.permissions import IsUserOrPublicRead, is_administrator
from clustermgr.core.errors import NotFound
from clustermgr.web.parsers import JsonParser
from clustermgr.yarn import errors
from clustermgr.yarn.documents import JsonRenderer, XmlRenderer
from clustermgr.yarn.parsers import Negotiation, XmlParser
from clustermgr.yarn.serializers.values import Reader
from nodes.models import Installation
from scheduler.policies.config import Kind
from scheduler.queues import current_tree

SMALLEST_COMPRESSED_BYTES = 16_384


class YarnViewSet(GenericViewSet):
    permission_classes: Sequence[Any] = [IsUserOrPublicRead]
    parser_classes = [JsonParser, XmlParser]
    renderer_classes = [JsonRenderer, XmlRenderer]
    content_negotiation_class = Negotiation
    pagination_class = None
    schema = None

    @cached_property
    def reader(self) -> Reader:
        user, server = self.request.user, self.request.build_absolute_uri("/").rstrip("/")
        stamp = Installation.load().stamp
        return Reader(stamp, server, user.pk, is_administrator(user), timezone.now())

    def get_exception_handler(self) -> Any:
        return errors.exception_handler

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        response = super().finalize_response(request, response, *args, **kwargs)
        response.content_type = f"{response.accepted_renderer.media_type};charset=utf-8"
        response["Cache-Control"] = "no-cache"
        patch_vary_headers(response, ["Accept-Encoding"])
        if "gzip" in request.headers.get("Accept-Encoding", ""):
            response.add_post_render_callback(_compress)
        return response


def _compress(response: Response) -> None:
    """At the lowest level, which Django's own cannot do. It still shrinks a long list fortyfold."""
    if len(response.content) >= SMALLEST_COMPRESSED_BYTES:
        response.content = gzip.compress(response.content, compresslevel=1)
        response["Content-Encoding"] = "gzip"


def require_scheduler() -> None:
    if current_tree().settings.kind == Kind.NONE:
        raise NotFound("Null ResourceScheduler instance")


class NoSuchRoute(YarnViewSet):
    authentication_classes = []
    permission_classes = [AllowAny]

    def refuse(self, request: Request) -> Response:
        raise NotFound(f"clustermgr does not have the route {request.path}")
