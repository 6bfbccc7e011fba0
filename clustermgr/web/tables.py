"""Filtering, sorting and paging for a page's table: in the database, and with no count."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Expression, F, Q, QuerySet
from django.http import HttpRequest, QueryDict
from django_filters import FilterSet

from clustermgr.core.errors import BadInput
from clustermgr.web.forms import cleaned

PAGE_SIZE = 50
# Only a table's key has an index, so other columns sort within this many rows.
SORTED_ROWS = 20_000
CURSOR_PARAMETERS = ("after", "before", "at")

Sorts = Mapping[str, F | Expression]


@dataclass(frozen=True)
class Table:
    rows: list[Any]
    sort: str  # a column's name, after a - if descending
    sorted_rows: int | None  # set if more rows match than were sorted
    previous: dict[str, str | None] | None
    next: dict[str, str | None] | None


def filtered(
    kind: type[FilterSet], request: HttpRequest, rows: QuerySet[Any], **fixed: str
) -> QuerySet[Any]:
    """`fixed` are filters that the query string cannot change. An empty one lifts that filter."""
    parameters = request.GET.copy()
    for name, value in fixed.items():
        parameters[name] = value
    filterset = kind(parameters, rows, request=request)
    cleaned(filterset.form)
    return filterset.qs


def table(rows: QuerySet[Any], parameters: QueryDict, *, key: str, sorts: Sorts) -> Table:
    """One page of rows. `key` names a unique, indexed field, and is the default order."""
    field = key.removeprefix("-")
    sort = parameters.get("sort") or key
    column = sort.removeprefix("-")
    if column != field and column not in sorts:
        raise BadInput(f'There is no column "{column}". Sort by {", ".join([field, *sorts])}.')

    backward = bool(parameters.get("before"))
    descending = sort.startswith("-") != backward
    order: list[Any] = [f"-{field}" if descending else field]
    limited = False
    if column != field:
        rows, limited = _first_rows(rows, key)
        rows = rows.annotate(sort_value=sorts[column])
        # Rows with no value come last whichever way the column is sorted.
        nulls = {"nulls_first": True} if backward else {"nulls_last": True}
        order.insert(0, (F("sort_value").desc if descending else F("sort_value").asc)(**nulls))

    cursor = parameters.get("before" if backward else "after")
    if cursor:
        further = "lt" if descending else "gt"
        beyond = Q(**{f"{field}__{further}": cursor})
        if column != field:
            beyond = _beyond_value(parameters.get("at"), beyond, further, backward)
        try:
            rows = rows.filter(beyond)
        except (ValueError, ValidationError):
            raise BadInput("This address does not name a page of the list.") from None

    # Ids first, so that only the rows that are shown get joined to other tables.
    ids = list(rows.order_by(*order).values_list("pk", flat=True)[: PAGE_SIZE + 1])
    more = len(ids) > PAGE_SIZE
    shown = list(rows.filter(pk__in=ids[:PAGE_SIZE]).order_by(*order))
    if backward:
        shown.reverse()
    has_previous, has_next = (more, True) if backward else (bool(cursor), more)
    return Table(
        rows=shown,
        sort=sort,
        sorted_rows=SORTED_ROWS if limited else None,
        previous=_cursor("before", shown[0], field) if shown and has_previous else None,
        next=_cursor("after", shown[-1], field) if shown and has_next else None,
    )


def _first_rows(rows: QuerySet[Any], key: str) -> tuple[QuerySet[Any], bool]:
    field = key.removeprefix("-")
    edge = list(rows.order_by(key).values_list(field, flat=True)[SORTED_ROWS : SORTED_ROWS + 1])
    if not edge:
        return rows, False
    return rows.filter(**{f"{field}__{'lt' if key == field else 'gt'}": edge[0]}), True


def _beyond_value(value: str | None, beyond_key: Q, further: str, backward: bool) -> Q:
    no_value = Q(sort_value__isnull=True)
    if value is None:
        return (no_value & beyond_key) | ~no_value if backward else no_value & beyond_key
    beyond = Q(**{f"sort_value__{further}": value}) | (Q(sort_value=value) & beyond_key)
    return beyond if backward else beyond | no_value


def _cursor(direction: str, row: Any, field: str) -> dict[str, str | None]:
    value = getattr(row, "sort_value", None)
    return {
        **dict.fromkeys(CURSOR_PARAMETERS),
        direction: str(getattr(row, field)),
        "at": None if value is None else str(value),
    }
