"""Entering the Django project from the command line."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from clustermgr.core.errors import Unreachable
from clustermgr.launcher import environment
from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres

STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM}


def uses_private_database() -> bool:
    return not environment.text("DATABASE_URL")


def has_database(home: Home) -> bool:
    """False on a machine that only runs an agent or the command line."""
    return not uses_private_database() or Postgres(home).major is not None


def database(home: Home) -> AbstractContextManager[None]:
    """Keep the private PostgreSQL running, unless DATABASE_URL names another."""
    return Postgres(home).in_use() if uses_private_database() else nullcontext()


def set_up() -> None:
    import django

    name_the_settings()
    django.setup()


@contextmanager
def entered() -> Iterator[None]:
    """Django loaded and its database running, migrated or not."""
    from django.db import OperationalError, connections

    # Leave by the same door as Ctrl-C, which lets the private PostgreSQL stop.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.unraisablehook = _repeat_a_lost_signal
    with ExitStack() as stack:
        # Or a signal that came while Python waits for its threads would print a traceback.
        stack.callback(signal.signal, signal.SIGTERM, before)
        stack.enter_context(database(Home.find()))
        set_up()
        stack.callback(connections.close_all)
        try:
            yield
        except OperationalError as error:
            raise Unreachable(f"The database failed: {' '.join(str(error).split())}") from error


def set_start_up_aside() -> None:
    """Spare every later garbage collection a walk through all of Django."""
    gc.collect()
    gc.freeze()


def _repeat_a_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """One that lands in a finalizer, which every import runs, cannot raise its exit there."""
    if lost.exc_type is SystemExit:
        threading.Timer(0.01, os.kill, (os.getpid(), signal.SIGTERM)).start()
    else:
        sys.__unraisablehook__(lost)


def name_the_settings() -> None:
    # Not setdefault: a shell that is set up for another Django project must not redirect us.
    if not os.environ.get("DJANGO_SETTINGS_MODULE", "").startswith("clustermgr"):
        os.environ["DJANGO_SETTINGS_MODULE"] = "clustermgr.settings"
