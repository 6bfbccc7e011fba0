"""Queries that cost little to repeat, for the paths that every request or every job takes.

The ORM takes several times longer to write a lookup by key, and PostgreSQL to plan it, than the
lookup itself takes. Here each is done once.

    _BY_NAME = Compiled(Node.objects.filter(name=Argument("name")))
    _BY_NAME.first(name="gpu1")
"""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Generic, NamedTuple, TypeVar, cast

import psycopg
from django.core.exceptions import EmptyResultSet
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import BooleanField, Expression, Func, QuerySet

from clustermgr.web.database.base import DatabaseWrapper

Row = TypeVar("Row")


class PlannedOnce(str):
    """A statement whose plan each connection keeps, until its tables are next analysed.

    A plan made for a nearly empty table reads all of it, which would be ruinous if that table then
    gained a million rows. So this is not for searching jobs, attempts, containers or events.
    """


class Keyed(str):
    """One that reaches any table by keys. It is planned once on a thread that prefers indexes.

    That includes a table of one row. There a scan is priced so high that every plan around it
    seems as good as any other, and PostgreSQL may choose one that reads all of history.
    """


class Write(NamedTuple):
    """An INSERT, UPDATE or DELETE that returns nothing, or a SELECT that is run for its effect."""

    statement: PlannedOnce | Keyed
    parameters: Mapping[str, Any]


def prefer_indexes() -> None:
    _this_threads().prefer_indexes()


def run(statement: str, parameters: Sequence[Any] | Mapping[str, Any]) -> list[tuple[Any, ...]]:
    database = _this_threads()
    is_kept = isinstance(
        statement, PlannedOnce | Keyed if database.prefers_indexes else PlannedOnce
    )
    if not is_kept or database.queries_logged or database.execute_wrappers:
        with database.cursor() as cursor:
            cursor.execute(statement, parameters)
            return [] if cursor.rownumber is None else cursor.fetchall()
    # Django's own cursor never prepares, and making one costs as much as a lookup.
    database.close_if_health_check_failed()
    database.ensure_connection()
    database.validate_no_broken_transaction()
    with database.wrap_database_errors:
        prepared = psycopg.Cursor(database.connection).execute(statement, parameters)
        return [] if prepared.rownumber is None else prepared.fetchall()


def run_together(*writes: Write | None) -> None:
    """In this order, but as one statement: none sees what another did, so none may share a row.

    Eight small writes take a sixth of the time that they take one by one.
    """
    given = [write for write in writes if write]
    if len(given) == 1:
        run(*given[0])
    elif given:
        parameters = {
            f"{number}_{name}": value
            for number, write in enumerate(given)
            for name, value in write.parameters.items()
        }
        run(_joined(*(write.statement for write in given)), parameters)


@lru_cache(maxsize=256, typed=True)
def _joined(*statements: PlannedOnce | Keyed) -> str:
    steps, counts = [], []
    for number, statement in enumerate(statements):
        text = statement.strip().replace("%(", f"%({number}_")
        returning = "" if text.startswith("SELECT") else " RETURNING 1"
        steps.append(f"step{number} AS ({text}{returning})")
        counts.append(f"(SELECT count(*) FROM step{number})")  # which is what sets their order
    kind = Keyed if any(isinstance(statement, Keyed) for statement in statements) else PlannedOnce
    return kind(f"WITH {', '.join(steps)} SELECT {', '.join(counts)}")


def _this_threads() -> DatabaseWrapper:
    return cast(DatabaseWrapper, connections[DEFAULT_DB_ALIAS])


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
    """Gives what its queryset would, by default through a `PlannedOnce`. Threads may share one.

    It leans on the ORM's insides for this gain: a token with its user takes a quarter of the time
    that the ORM takes, and a job cluster as the API shows it, a tenth.
    """

    def __init__(self, queryset: "QuerySet[Any, Row]", *, prepared: bool = True) -> None:
        self._queryset, self._prepared = queryset, prepared
        self._fetched = threading.local()

    def all(self, **arguments: Any) -> list[Row]:
        try:
            reader, statement, parameters = self._compiled
        except EmptyResultSet:
            return []
        values = [arguments[p.name] if isinstance(p, Argument) else p for p in parameters]
        self._fetched.rows = run(statement, values)
        return list(reader.iterator())

    def first(self, **arguments: Any) -> Row | None:
        return next(iter(self.all(**arguments)), None)

    @cached_property
    def _compiled(self) -> tuple["QuerySet[Any, Row]", str, Any]:
        """With the SQL comes a queryset that runs none, and only makes objects of fetched rows."""
        reader: Any = self._queryset.all()
        compiler = reader.query.get_compiler(reader.db)
        statement, parameters = compiler.as_sql()
        converters = compiler.get_converters([column for column, *_ in compiler.select])
        compiler.get_converters = lambda _: converters
        compiler.execute_sql = lambda *_, **__: [vars(self._fetched).pop("rows")]
        reader.query.get_compiler = lambda *_, **__: compiler
        return reader, PlannedOnce(statement) if self._prepared else statement, parameters
