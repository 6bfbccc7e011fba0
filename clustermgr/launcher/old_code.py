"""No server or scheduler works on tables that have been migrated past its code.

Since 1.1 each watches for that, and stops. Those of 1.0.0 look only when they start, so their
database is not migrated while any of them runs.
"""

import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django import db

from clustermgr.control import frozen_servers
from clustermgr.core.errors import Refused
from clustermgr.core.version import VERSION
from clustermgr.web.queries import PlannedOnce
from jobs import sql

Applied = frozenset[tuple[str, str]]

LOOK_SECONDS = 3.0
LEAVING_SECONDS = 2.0  # for PostgreSQL to notice the connections of one that has just stopped
TICK_SECONDS = 12.0  # a server of 1.0.0 advances the nodes' clock at least this often
OUR_APPS = {"accounts", "jobs", "nodes", "scheduler"}
SIGNATURE = re.compile(rf"({frozen_servers.PREFIX})?(.+):(\d+):[0-9a-f]{{6}}")

APPLIED = PlannedOnce("SELECT app, name FROM django_migrations")
LAST_TICK = "SELECT listened_at FROM nodes_installation"
# Not those that wait for their own turn to migrate.
OTHERS = """
SELECT DISTINCT application_name, coalesce(host(client_addr), 'the database''s machine')
FROM pg_stat_activity
WHERE datname = current_database() AND pid <> pg_backend_pid() AND usesysid IS NOT NULL
  AND wait_event IS DISTINCT FROM 'advisory'
"""


def applied() -> Applied:
    return frozenset(sql.run(APPLIED))


@contextmanager
def stopped_by_migrations(ours: Applied, stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` if the database is migrated during the block, and then raise the reason."""
    over = threading.Event()
    changes: list[tuple[str, str]] = []

    def watch() -> None:
        while not (changes or over.wait(LOOK_SECONDS)):
            try:
                changes.extend(sorted(applied() ^ ours))
            except db.Error:  # others say so when the database is away
                with suppress(db.Error):
                    db.connection.close()
        db.connection.close()
        stop()

    threading.Thread(target=watch, name="migrations", daemon=True).start()
    try:
        yield
    finally:
        over.set()
    if changes:
        change = "lost" if changes[-1] in ours else "gained"
        raise Refused(
            f"The database has {change} the migration {'.'.join(changes[-1])} since this process "
            f"started, so its code, clustermgr {VERSION}, has stopped. Install the version that "
            "migrated it, and start this again. Jobs keep running."
        )


def refuse_under_first_release() -> None:
    """Whatever runs on 1.0.0's tables is 1.0.0: later code would have migrated them."""
    if {each for each in applied() if each[0] in OUR_APPS} != {
        (app, "0001_initial") for app in OUR_APPS
    }:
        return
    if running := _running():
        raise Refused(
            f"clustermgr {VERSION} must migrate the database, but 1.0.0 still uses it: "
            f"{'; '.join(running)}. Nothing was changed. Stop every server and scheduler of "
            "1.0.0, and start this again. Jobs keep running meanwhile."
        )


def _running() -> list[str]:
    started, last_tick = time.monotonic(), sql.run(LAST_TICK)
    while others := sorted(sql.run(OTHERS)):
        waited = time.monotonic() - started
        signed = [
            f"the {'server' if found[1] else 'scheduler'} on {found[2]} (process {found[3]})"
            for name, _ in others
            if (found := SIGNATURE.fullmatch(name))
        ]
        if signed and waited > LEAVING_SECONDS:
            return signed
        # An application_name in its DATABASE_URL makes a server look like any other client.
        if not signed and sql.run(LAST_TICK) != last_tick:
            clients = ", ".join(f'"{name}" from {address}' for name, address in others)
            return [f"a server, which is one of the clients {clients}"]
        if waited > TICK_SECONDS:
            break
        time.sleep(0.2)
    return []
