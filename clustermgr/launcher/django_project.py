"""Entering the Django project from the command line."""

import os
from contextlib import AbstractContextManager, nullcontext

from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres


def database(home: Home) -> AbstractContextManager[None]:
    """Keep the private PostgreSQL running, unless DATABASE_URL names another."""
    return nullcontext() if os.environ.get("DATABASE_URL") else Postgres(home).in_use()


def manage(argv: list[str]) -> None:
    from django.core.management import execute_from_command_line

    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "clustermgr.settings")
    with database(Home.find()):
        execute_from_command_line(argv)
