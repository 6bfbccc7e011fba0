"""Queries that cost little to repeat, for the paths that every request or every job takes.

The ORM takes several times longer to write a lookup by key, and PostgreSQL to plan it, than the
lookup itself takes. Here each is done once.

    _BY_NAME = Compiled(Node.objects.filter(name=Argument("name")))
    _BY_NAME.first(name="gpu1")
"""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, Generic, TypeVar

import psycopg
from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import BooleanField, Expression, Func, QuerySet

Row = TypeVar("Row")


class PlannedOnce(str):
    """A statement whose plan each connection keeps, until its tables are next analysed.

    A plan made for a nearly empty table reads all of it, which would be ruinous if that table then
    gained a million rows. So this is not for searching jobs, attempts, containers or events.
    """


def run(statement: str, parameters: Sequence[Any] | Mapping[str, Any]) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        # Django's own cursor never prepares, and Django can log no other's statements.
        if isinstance(statement, PlannedOnce) and not connection.queries_logged:
            cursor.cursor = psycopg.Cursor(connection.connection)
            connection.connection.prepare_threshold = 0
        cursor.execute(statement, parameters)
        return [] if cursor.rownumber is None else cursor.fetchall()


class Argument(Expression):
    """A value that is given on each run. It reaches the driver as it is, with no field's help."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, tuple[Any]]:
        return "%s", (self,)


# A filter whose SQL, unlike that of `pk__in`, is the same for any number of `ids`.
ID_IN_IDS = Func(
    "pk",
    Argument("ids"),
    template="%(expressions)s::bigint[])",
    arg_joiner=" = ANY(",
    output_field=BooleanField(),
)


class Compiled(Generic[Row]):
    """Gives what its queryset would, by default through a `PlannedOnce`. Threads may share one."""

    def __init__(self, queryset: "QuerySet[Any, Row]", *, prepared: bool = True) -> None:
        self._queryset, self._prepared = queryset, prepared

    def all(self, **arguments: Any) -> list[Row]:
        try:
            template, statement, parameters = self._compiled
        except EmptyResultSet:
            return []
        values = [arguments[p.name] if isinstance(p, Argument) else p for p in parameters]
        # The compiler also says what each column is, so the queryset gets one that has done that.
        compiler = copy(template)
        compiler.execute_sql = lambda *_, **__: [run(statement, values)]
        queryset: Any = self._queryset.all()
        queryset.query.get_compiler = lambda *_, **__: compiler
        return list(queryset)

    def first(self, **arguments: Any) -> Row | None:
        return next(iter(self.all(**arguments)), None)

    @cached_property
    def _compiled(self) -> tuple[Any, str, Any]:
        compiler = self._queryset.all().query.get_compiler(self._queryset.db)
        statement, parameters = compiler.as_sql()
        return compiler, PlannedOnce(statement) if self._prepared else statement, parameters
