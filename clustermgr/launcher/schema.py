"""Keeps the database's tables in step with this code."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from django.conf import settings
from django.core.management import call_command
from django.db import OperationalError, connection
from django.db.migrations.executor import MigrationExecutor

from clustermgr.control import database_locks
from clustermgr.core.errors import Refused, Unreachable
from clustermgr.core.version import VERSION
from clustermgr.launcher import backups, old_code, own_database, programs
from clustermgr.launcher.django_project import uses_private_database

logger = logging.getLogger("migrations")

SAFETY_BACKUPS_KEPT = 3


def connect() -> None:
    try:
        connection.ensure_connection()
    except OperationalError as error:
        cause = " ".join(str(error).split())
        advice = "" if uses_private_database() else " Check DATABASE_URL."
        raise Unreachable(f"Cannot reach the database: {cause}{advice}") from error
    if (major := backups.server_major()) < programs.OLDEST_MAJOR:
        raise Refused(
            f"The database is PostgreSQL {major}; {programs.OLDEST_MAJOR} or newer is needed."
        )


def migrate() -> old_code.Applied:
    with migrating() as pending:
        if pending:
            call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
        if trouble := own_database.wrong_encoding():
            logger.warning("%s", trouble)
        return old_code.applied()


@contextmanager
def migrating() -> Iterator[bool]:
    """Hold off other processes' migrations, and yield whether there are any to apply."""
    connect()
    with database_locks.locked(database_locks.MIGRATIONS), own_database.naming_missing_rights():
        applied, pending = progress()
        if pending and (trouble := own_database.unfit_for_tables()):
            raise Refused(str(trouble))
        if applied and pending:
            old_code.refuse_under_first_release()
            if uses_private_database():
                _back_up_first()
            logger.info("Migrating the database to clustermgr %s.", VERSION)
        yield bool(pending)


def progress() -> tuple[int, int]:
    """How many migrations are applied, and how many pending."""
    executor = MigrationExecutor(connection)
    applied = executor.loader.applied_migrations
    backups.refuse_newer(applied, executor.loader, "The database")
    return len(applied), len(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _back_up_first() -> None:
    folder = settings.HOME.folder("backups")
    path = folder / f"{datetime.now():%Y%m%d-%H%M%S}-before-{VERSION}.zip"
    backups.write(path, with_files=False)  # migrations leave the files alone
    logger.info("Saved the database as it was to %s.", path)
    for old in sorted(folder.glob("*-before-*.zip"))[:-SAFETY_BACKUPS_KEPT]:
        old.unlink()
