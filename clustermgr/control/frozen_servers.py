"""Freeing the locks of a server that is frozen, or cut off from the database.

It would keep them for good. Agents' reports would then queue behind them on the other servers
until no thread was left to hear any node.

idle_in_transaction_session_timeout would not do. It would end a live server's slow transaction,
miss a connection that is stuck halfway through a result, and start afresh for each of the frozen
server's threads that was next in line for the same lock.
"""

import logging
import os
import secrets
import socket
from contextlib import suppress

from django.db import DatabaseError, connection

from clustermgr.control import sql
from jobs import sql as jobs_sql

log = logging.getLogger(__name__)
PREFIX = "clustermgr server "
# However busy or idle a server is, its listener sends a statement every ten seconds.
SILENT_SECONDS = 20.0
LOOK_SECONDS = 5.0
END_OTHER_CONNECTIONS = """
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE application_name = current_setting('application_name') AND pid <> pg_backend_pid()
"""


def sign() -> None:
    """Give this server's later connections one name, which PostgreSQL cuts at 63 bytes."""
    name = f"{socket.gethostname()[:30]}:{os.getpid()}:{secrets.token_hex(3)}"
    options = connection.settings_dict["OPTIONS"]  # which every thread's connection shares
    from_the_url = options.get("application_name", "")
    options["application_name"] = f"{PREFIX}{name} {from_the_url}".strip()


def disconnect_this_one() -> None:
    """Roll back what this server's other threads are in the middle of."""
    with suppress(DatabaseError):
        jobs_sql.run(END_OTHER_CONNECTIONS)


def disconnect() -> None:
    """Roll back what they had begun. One that wakes answers 503 to that, and reconnects."""
    ended = jobs_sql.run(sql.END_FROZEN_SERVERS, names=f"{PREFIX}%", seconds=SILENT_SECONDS)
    for name in {name for name, _ in ended}:
        log.warning("Disconnected %s, which fell silent in a transaction", name)
