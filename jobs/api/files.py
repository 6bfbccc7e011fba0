from django.http import FileResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clustermgr.accounts.permissions import caller
from clustermgr.core.bundles import MOST_ASKED, Bundle
from clustermgr.core.errors import NotFound
from clustermgr.quotas import room
from clustermgr.web.api import ApiViewSet, body, query
from clustermgr.web.limits import declared_length
from jobs import files
from jobs.serializers.requests import Digests

BYTES = "application/octet-stream"
DIGEST = OpenApiParameter("digest", str, OpenApiParameter.PATH, pattern=f"^{files.SHA256}$")


class StoredFileSerializer(serializers.Serializer):
    digest = serializers.CharField()
    size = serializers.IntegerField()


class MissingSerializer(serializers.Serializer):
    missing = serializers.ListField(child=serializers.CharField())


class SmallQuery(serializers.Serializer):
    digests = serializers.CharField(help_text=f"Up to {MOST_ASKED}, parted by commas.")


class FileViewSet(ApiViewSet):
    lookup_field = "digest"
    lookup_value_regex = files.SHA256

    @extend_schema(parameters=[DIGEST], responses={(200, BYTES): OpenApiTypes.BINARY})
    def retrieve(self, request: Request, digest: str) -> FileResponse:
        """Download a file that the caller uploaded, or that one of their jobs left."""
        if not files.readable(request.user, [digest]):
            # The same answer whether or not someone else has it.
            raise NotFound(f"You have no file {digest}.")
        return files.download(digest)

    @extend_schema(
        parameters=[DIGEST], request={BYTES: OpenApiTypes.BINARY}, responses=StoredFileSerializer
    )
    def update(self, request: Request, digest: str) -> Response:
        """Upload a file under its SHA-256, for a submission to name as an input."""
        room.require_for_upload(declared_length(request._request), caller(request).pk)
        stored = files.store(digest, request._request, caller(request))
        return Response(StoredFileSerializer(stored).data)

    @extend_schema(request=Digests, responses=MissingSerializer)
    @action(["POST"], detail=False)
    def missing(self, request: Request) -> Response:
        """Which of these files the caller has yet to upload."""
        digests = body(request, Digests).digests
        return Response({"missing": files.missing(digests, caller(request))})

    @extend_schema(parameters=[SmallQuery], responses=Bundle)
    @action(["GET"], detail=False)
    def small(self, request: Request) -> Response:
        """Those of these files that the caller may download, and that have at most 64 KiB."""
        digests = files.digests_in(query(request, SmallQuery)["digests"])
        return Response(files.read_small(files.readable(request.user, digests)))

    @extend_schema(request=Bundle, responses={204: None})
    @small.mapping.post
    def upload_small(self, request: Request) -> Response:
        """Upload many files of at most 64 KiB each."""
        bundle, user = body(request, Bundle), caller(request)
        room.require_for_upload(sum(len(file.content) for file in bundle.files), user.pk)
        files.store_small(bundle, user)
        return Response(status=204)
