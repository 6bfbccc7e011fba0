"""Django's own command line, with a database at hand and the guards that `up` has."""

import os
import re
from contextlib import nullcontext

from clustermgr.launcher.django_project import entered, name_the_settings

NEED_NO_DATABASE = {"check", "diffsettings", "findstatic", "help", "version", "--help", "--version"}


def manage(argv: list[str]) -> None:
    from django.core.management import execute_from_command_line

    command = argv[1] if argv[1:] else "help"
    if command == "runserver":
        os.environ.setdefault("CLUSTERMGR_SERVER_URL", _runserver_url(argv[2:]))
    name_the_settings()
    if command in NEED_NO_DATABASE:
        execute_from_command_line(argv)
        return
    with entered():
        from clustermgr.launcher import schema

        with schema.migrating() if command == "migrate" else nullcontext():
            execute_from_command_line(argv)


def _runserver_url(arguments: list[str]) -> str:
    ports = [found[1] for each in arguments if (found := re.fullmatch(r"(?:.*:)?(\d{2,})", each))]
    return f"http://127.0.0.1:{ports[0] if ports else 8000}"
