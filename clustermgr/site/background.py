"""A server process's two standing threads: one hears notices, one advances the nodes' clock."""

import logging
import threading
import time
from collections.abc import Callable

import psycopg
from django import db

from clustermgr.web import topics
from clustermgr.web.longpoll import hub
from nodes import clock

logger = logging.getLogger(__name__)

RETRY_SECONDS = 0.5
PROBE_SECONDS = 10
_started = threading.Lock()
port_closed = threading.Event()  # no node can be heard from then on, so none may be timed


def start() -> None:
    """Start the threads, unless this process already has."""
    if _started.acquire(blocking=False):
        for name, work in (("listener", _listen), ("clock", _tick)):
            threading.Thread(target=_forever, args=(work,), name=name, daemon=True).start()


def _forever(work: Callable[[], None]) -> None:
    """Outlast the database's restarts, and say once why the work stopped."""
    while True:
        started = time.monotonic()
        try:
            work()
        except (db.Error, psycopg.Error) as error:
            if time.monotonic() - started > RETRY_SECONDS:  # it had been working
                name, cause = threading.current_thread().name, str(error).partition("\n")[0]
                logger.warning("The %s lost the database: %s", name, cause)
        time.sleep(RETRY_SECONDS)


def _listen() -> None:
    # Not Django's connection, which has no way to wait for notices.
    parameters = {"tcp_user_timeout": PROBE_SECONDS * 1000, **db.connection.get_connection_params()}
    with psycopg.connect(**parameters, autocommit=True) as connection:
        connection.execute(f"LISTEN {topics.SERVER_CHANNEL}")
        hub.notify_all()
        while True:
            for notice in connection.notifies(timeout=PROBE_SECONDS):
                hub.notify(notice.payload.split())
            connection.execute("SELECT 1")  # a connection that was cut looks merely quiet


def _tick() -> None:
    while not port_closed.is_set():
        try:
            clock.tick()
        finally:
            db.close_old_connections()
        time.sleep(clock.TICK_SECONDS)
