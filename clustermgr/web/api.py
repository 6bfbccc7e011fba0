"""What every viewset of /api/v1/ shares."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import IO, Any, TypeVar, cast

from django.db.models import QuerySet
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import serializers
from rest_framework.parsers import BaseParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import GenericViewSet

from clustermgr.core.errors import BadInput
from clustermgr.web import parsers
from clustermgr.web.longpoll import MAX_WAIT_SECONDS

T = TypeVar("T")
Shape = TypeVar("Shape", bound=serializers.Serializer)

ME = "me"


class UndecodedJson(BaseParser):
    """Leaves the bytes for `body`, which knows what type they should have."""

    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        return stream.read()


def body(request: Request, shape: type[T]) -> T:
    undecoded: Any = request.data
    return parsers.decode(undecoded or b"{}", shape)


def query(request: Request, shape: type[serializers.Serializer]) -> dict[str, Any]:
    parameters = shared(shape)
    _refuse_unknown(request, parameters.fields)
    return parameters.run_validation(request.query_params)


@cache
def _shared(shape: type[serializers.Serializer]) -> serializers.Serializer:
    return shape()


def shared(shape: type[Shape]) -> Shape:
    """One for all requests, with no context. Making its fields takes longer than using them."""
    return cast(Shape, _shared(shape))


def _refuse_unknown(request: Request, known: Iterable[str]) -> None:
    """A misspelt filter would otherwise select everything."""
    for name in request.query_params:
        if name not in known:
            choices = ", ".join(sorted(known))
            raise BadInput(f'There is no parameter "{name}" here. Use {choices}.', field=name)


class WaitQuery(serializers.Serializer):
    wait = serializers.FloatField(
        default=0,
        min_value=0,
        max_value=MAX_WAIT_SECONDS,
        help_text="With nothing new to say, wait up to this many seconds for it.",
    )


class StrictFilters(DjangoFilterBackend):
    """Refuses unknown parameters, and reads the user name `me` as the caller's."""

    def get_filterset_kwargs(self, request: Request, queryset: QuerySet, view: Any) -> Any:
        known = [*view.filterset_class.base_filters, "cursor", "page_size"]
        _refuse_unknown(request, known)
        data = request.query_params.copy()
        for name in ("owner", "user"):
            if data.get(name) == ME and request.user.is_authenticated:
                data[name] = request.user.get_username()
        return {"data": data, "queryset": queryset, "request": request}


class ApiViewSet(GenericViewSet):
    parser_classes = [UndecodedJson]
    filter_backends = [StrictFilters]
    lookup_value_regex = "[^/]+"
    ordering = "-id"

    def page_of(self, rows: QuerySet, shape: type[serializers.Serializer]) -> Response:
        page = self.paginate_queryset(rows)
        context = self.get_serializer_context()
        return self.get_paginated_response(shape(page, many=True, context=context).data)


def columns(rows: QuerySet, shape: type[serializers.Serializer]) -> QuerySet:
    """With `as_objects`, does a serializer's work several times faster, if it has only columns."""
    return rows.values_list(*_sources(shape).values(), named=True)


def as_objects(
    shape: type[serializers.Serializer], rows: Iterable[Sequence[Any]]
) -> list[dict[str, Any]]:
    names = _sources(shape)
    return [dict(zip(names, row, strict=True)) for row in rows]


@cache
def _sources(shape: type[serializers.Serializer]) -> dict[str, str]:
    return {
        name: str(field.source).replace(".", "__") for name, field in shared(shape).fields.items()
    }
