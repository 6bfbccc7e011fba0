"""PostgreSQL's advisory locks, for work that no row stands for."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection

OURS = 0x636D6772  # "cmgr": keeps these apart from other programs' locks in the same database
MIGRATIONS = 1
STORED_FILES = 2  # held while a backup copies them, so that retention deletes none


@contextmanager
def locked(key: int) -> Iterator[None]:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s, %s)", [OURS, key])
    try:
        yield
    finally:
        connection.close()  # also frees the lock after a failure has left the session unusable


def try_for_this_transaction(key: int) -> bool:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_try_advisory_xact_lock(%s, %s)", [OURS, key])
        return cursor.fetchone()[0]
