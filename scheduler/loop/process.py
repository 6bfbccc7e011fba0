"""Standing by, leading, and carrying on when the database goes away."""

import gc
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from django.db import InterfaceError, OperationalError, connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created

from clustermgr.web.topics import SCHEDULER_CHANNEL
from nodes import clock
from scheduler import membership, triggers
from scheduler.loop.chores import SAMPLE_SECONDS, Chore, Chores, sample_queues
from scheduler.loop.leadership import Deposed, Leadership
from scheduler.loop.passes import Scheduler

log = logging.getLogger(__name__)
POLL_SECONDS = 2.0  # a notice is only a hint; this is also how often the lease is renewed
RETRY_SECONDS = 0.5
PAST_USAGE_SECONDS = 15
PERIODIC_POLICY_SECONDS = 10


def run(stop: threading.Event, chores: Sequence[Chore] = ()) -> None:
    """Be a scheduler until `stop` is set. While it leads, it also runs the chores given."""
    leadership = Leadership()

    def sign(connection: BaseDatabaseWrapper, **_: Any) -> None:
        with connection.cursor() as cursor:
            cursor.execute("SELECT set_config('application_name', %s, false)", [leadership.holder])

    gc.set_threshold(50_000, 20, 20)  # or collections pause a large cluster's passes for 100 ms
    connection.close()
    connection_created.connect(sign)
    while not stop.is_set():
        try:
            if leadership.take():
                log.info("Leading as %s, in epoch %d", leadership.holder, leadership.epoch)
                _lead(leadership, stop, chores)
        except Deposed:
            log.warning("Another scheduler has taken over; standing by")
            connection.close()  # so as to stop listening
        except (OperationalError, InterfaceError) as error:
            log.warning("Waiting for the database: %s", str(error).partition("\n")[0])
            connection.close()
        stop.wait(RETRY_SECONDS)
    with suppress(OperationalError, InterfaceError):
        leadership.give_up()


def _lead(leadership: Leadership, stop: threading.Event, slow_chores: Sequence[Chore]) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"LISTEN {SCHEDULER_CHANNEL}")
    scheduler = Scheduler(leadership)
    chores = Chores(leadership)
    chores.repeat(
        [
            (clock.TICK_SECONDS, membership.sweep),
            (clock.TICK_SECONDS, triggers.remove_expired),
            (PAST_USAGE_SECONDS, scheduler.read_past_usage),
            (SAMPLE_SECONDS, sample_queues),
        ]
    )
    chores.repeat([(PERIODIC_POLICY_SECONDS, triggers.apply_periodic_policies), *slow_chores])
    renewed_at, unblocking = time.monotonic(), None
    try:
        while not stop.is_set():
            started = time.monotonic()
            plan = scheduler.run_pass()
            # Letting a million jobs go would outlast the lease, so no pass waits for it.
            if scheduler.cluster.decided and not (unblocking and unblocking.is_alive()):
                unblocking = chores.once(triggers.follow_dependencies, scheduler.cluster.decided)
            if started - renewed_at >= POLL_SECONDS * 0.9:
                leadership.renew(time.monotonic() - started)
                renewed_at = started
            seconds = renewed_at + POLL_SECONDS - time.monotonic()
            if plan.wake_at is not None:
                seconds = min(seconds, plan.wake_at - time.time())
            _wait_for_notice(0 if plan.more else seconds, stop)
    finally:
        chores.end()


def _wait_for_notice(seconds: float, stop: threading.Event) -> None:
    """Any number of notices that have piled up call for one pass."""
    deadline = time.monotonic() + seconds
    with connection.wrap_database_errors:
        while not stop.is_set():
            left = max(deadline - time.monotonic(), 0)
            notices = connection.connection.notifies(timeout=min(left, RETRY_SECONDS), stop_after=1)
            if list(notices) or left <= RETRY_SECONDS:
                return
