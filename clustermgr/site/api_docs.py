"""The API's description of itself: the OpenAPI schema, and a page that shows it."""

from functools import cache
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from drf_spectacular.generators import SchemaGenerator
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from clustermgr.accounts.access import page
from clustermgr.accounts.permissions import IsUserOrPublicRead


class SchemaView(APIView):
    permission_classes = [IsUserOrPublicRead]
    schema = None

    def get(self, request: Request) -> Response:
        return Response(_schema())


@cache
def _schema() -> Any:
    """Making it takes about a second."""
    return SchemaGenerator().get_schema(public=True)


@page(public=True)
def api_docs(request: HttpRequest) -> HttpResponse:
    """Swagger UI on a page of our own: drf-spectacular's has inline scripts and styles."""
    return render(request, "api/docs.html")
