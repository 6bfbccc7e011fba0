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


def start() -> None:
    """Start the threads, unless this process already has."""
    if _started.acquire(blocking=False):
        for name, work in (("listener", _listen), ("clock", _tick)):
            threading.Thread(target=_forever, args=(work,), name=name, daemon=True).start()


def _forever(work: Callable[[], None]) -> None:
    """Outlast the database's restarts, and say once why the work stopped."""
    last_complaint = ""
    while True:
        try:
            work()
        except (db.Error, psycopg.Error) as error:
            complaint = str(error).partition("\n")[0]
            if complaint != last_complaint:
                logger.warning("The %s lost the database: %s", _thread_name(), complaint)
            last_complaint = complaint
        time.sleep(RETRY_SECONDS)


def _thread_name() -> str:
    return threading.current_thread().name


def _listen() -> None:
    # Not Django's connection, which has no way to wait for notices.
    with psycopg.connect(**db.connection.get_connection_params(), autocommit=True) as connection:
        connection.execute(f"LISTEN {topics.SERVER_CHANNEL}")
        hub.notify_all()
        while True:
            for notice in connection.notifies(timeout=PROBE_SECONDS):
                hub.notify(notice.payload.split())
            connection.execute("SELECT 1")  # a connection that was cut looks merely quiet


def _tick() -> None:
    while True:
        try:
            clock.tick()
        finally:
            db.close_old_connections()
        time.sleep(clock.TICK_SECONDS)
