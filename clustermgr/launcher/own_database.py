"""What may be wrong with a database that DATABASE_URL names, and how to mend it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from django.db import DatabaseError, connection
from psycopg.errors import InsufficientPrivilege

from clustermgr.core.errors import Refused

FACTS = """
SELECT quote_ident(current_database()), quote_ident(current_user),
       current_setting('server_encoding'), current_setting('transaction_read_only')::bool,
       coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)
"""


class Trouble(NamedTuple):
    text: str
    fix: str

    def __str__(self) -> str:
        return f"{self.text} {self.fix}"


class _Facts(NamedTuple):
    name: str
    role: str
    encoding: str
    is_read_only: bool
    may_make_tables: bool


def wrong_encoding() -> Trouble | None:
    facts = _facts()
    if facts.encoding == "UTF8":
        return None
    make = f"`CREATE DATABASE NAME OWNER {facts.role} ENCODING UTF8 LOCALE 'C' TEMPLATE template0`"
    return Trouble(
        f"The database {facts.name} has the encoding {facts.encoding}, not UTF8, so it refuses "
        "jobs and reports with some letters in them.",
        f"Run `clustermgr backup FILE`, make another with {make}, name that in DATABASE_URL, "
        "and run `clustermgr restore FILE`."
        if connection.introspection.table_names()
        else f"Make one with {make}, and name that in DATABASE_URL.",
    )


def unfit_for_tables() -> Trouble | None:
    """Why tables cannot be made here. One that is in use already may keep its encoding."""
    facts = _facts()
    if facts.is_read_only:
        return Trouble(
            f"The database {facts.name} is read-only.", "Name the primary in DATABASE_URL."
        )
    if not facts.may_make_tables:
        return Trouble(
            f"The role {facts.role} may not make tables in the database {facts.name}.",
            f"Have an administrator run `ALTER DATABASE {facts.name} OWNER TO {facts.role}`, "
            f"or `GRANT ALL ON SCHEMA public TO {facts.role}` in it.",
        )
    return None if connection.introspection.table_names() else wrong_encoding()


@contextmanager
def naming_missing_rights() -> Iterator[None]:
    """For tables that another role made."""
    try:
        yield
    except DatabaseError as error:
        if not isinstance(error.__cause__, InsufficientPrivilege):
            raise
        connection.close()
        facts = _facts()
        raise Refused(
            f"The database {facts.name} refuses the role {facts.role}: "
            f"{error.__cause__.diag.message_primary}. Name the role that owns its tables in "
            f"DATABASE_URL, or have an administrator run `REASSIGN OWNED BY OWNER TO {facts.role}`."
        ) from error


def _facts() -> _Facts:
    with connection.cursor() as cursor:
        cursor.execute(FACTS)
        return _Facts(*cursor.fetchone())
