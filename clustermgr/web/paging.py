from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from rest_framework.exceptions import NotFound
from rest_framework.pagination import CursorPagination
from rest_framework.request import Request

from clustermgr.core.errors import BadInput


class Paging(CursorPagination):
    """Pages by cursor, which neither counts rows nor skips over them.

    A view names one unique column as its `ordering`; the default is newest first.
    """

    page_size = 100
    page_size_query_param = "page_size"
    page_size_query_description = "How many results a page holds: 100, or up to 10,000."
    max_page_size = 10_000

    def get_ordering(self, request: Request, queryset: QuerySet, view: Any) -> tuple[str, ...]:
        return (getattr(view, "ordering", "-id"),)

    def paginate_queryset(self, queryset: Any, request: Request, view: Any = None) -> Any:
        try:
            return super().paginate_queryset(queryset, request, view)
        except (NotFound, ValidationError, ValueError):
            raise BadInput("This is not a cursor that the list gave out.", field="cursor") from None
