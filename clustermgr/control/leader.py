"""The scheduler process: standing by, leading, and carrying on when the database goes away."""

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

from clustermgr.control import (
    alerts,
    dags,
    dependencies,
    expiry,
    frozen_servers,
    idle_gpus,
    membership,
    periodic_policies,
)
from clustermgr.control.chores import Chore, Chores, while_jobs_live
from clustermgr.web import queries
from clustermgr.web.topics import NEW_JOBS, SCHEDULER_CHANNEL
from nodes import clock
from scheduler.loop.leadership import Deposed, Leadership
from scheduler.loop.passes import Scheduler
from scheduler.policies.planner import Plan
from scheduler.sampling import SAMPLE_SECONDS, sample_queues

log = logging.getLogger(__name__)
RENEW_SECONDS = 2.0
POLL_SECONDS, IDLE_POLL_SECONDS = 2.0, 15.0  # with jobs, and with none
# Behind jobs that wait, new ones are planned in batches: a sixth less work here and in PostgreSQL.
NEW_JOBS_SECONDS = 0.05
RETRY_SECONDS = 0.5
FAILED_PASS_SECONDS = 2.0
BACK_OFF_SECONDS = 2
PAST_USAGE_SECONDS = 30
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
        except Exception:
            # What one job cluster causes is set aside within the pass. This is something else.
            log.exception("A pass failed; starting afresh")
            connection.close()
            stop.wait(FAILED_PASS_SECONDS)
        stop.wait(RETRY_SECONDS)
    with suppress(OperationalError, InterfaceError):
        leadership.give_up()


def _lead(leadership: Leadership, stop: threading.Event, slow_chores: Sequence[Chore]) -> None:
    with connection.cursor() as cursor:
        cursor.execute(f"LISTEN {SCHEDULER_CHANNEL}")
    queries.prefer_indexes()
    scheduler = Scheduler(leadership)
    chores = Chores(leadership)
    chores.repeat(
        [
            (clock.TICK_SECONDS, membership.sweep),
            (clock.TICK_SECONDS, while_jobs_live(expiry.remove_expired)),
            (BACK_OFF_SECONDS, while_jobs_live(expiry.end_back_offs)),
            (PAST_USAGE_SECONDS, scheduler.read_past_usage),
            (SAMPLE_SECONDS, sample_queues),
        ]
    )
    chores.repeat(
        [
            (PERIODIC_POLICY_SECONDS, while_jobs_live(periodic_policies.apply_periodic_policies)),
            (dags.SWEEP_SECONDS, while_jobs_live(dags.stop_removed)),
            (idle_gpus.LOOK_SECONDS, idle_gpus.warn_and_stop),
            *slow_chores,
        ]
    )
    if notifying := alerts.chores():
        chores.repeat(notifying)  # apart, so that a dead mail server holds nothing else up
    unblocking = None
    renew_at = pass_at = new_jobs_at = look_at = time.monotonic()
    pass_seconds = 0.0
    try:
        while not stop.is_set():
            if notices := _wait_for_notices(min(renew_at, pass_at), stop):
                pass_at = min(pass_at, new_jobs_at if notices == {NEW_JOBS} else 0)
            if time.monotonic() >= pass_at:
                started = time.monotonic()
                plan = scheduler.run_pass()
                pass_seconds = time.monotonic() - started
                pass_at = started + _seconds_to_next_pass(plan, scheduler)
                new_jobs_at = started + (NEW_JOBS_SECONDS if plan.reasons else 0)
                # Letting a million jobs go would outlast the lease, so no pass waits for it.
                if (ids := scheduler.cluster.decided) and not (
                    unblocking and unblocking.is_alive()
                ):
                    unblocking = chores.once(dependencies.follow_dependencies, ids)
            if time.monotonic() >= renew_at:
                renew_at = time.monotonic() + RENEW_SECONDS
                leadership.renew(pass_seconds)
            if time.monotonic() >= look_at:
                look_at = time.monotonic() + frozen_servers.LOOK_SECONDS
                frozen_servers.disconnect()  # not as a chore: those may be waiting for its locks
    finally:
        chores.end()


def _seconds_to_next_pass(plan: Plan, scheduler: Scheduler) -> float:
    """Unless a notice comes first. Notices are only hints, so there always is a next one."""
    if plan.more:
        return 0
    has_jobs = scheduler.cluster.groups or scheduler.cluster.decided
    seconds = POLL_SECONDS if has_jobs else IDLE_POLL_SECONDS
    return seconds if plan.wake_at is None else min(seconds, plan.wake_at - time.time())


def _wait_for_notices(deadline: float, stop: threading.Event) -> set[str]:
    """The payloads of all that have piled up."""
    with connection.wrap_database_errors:
        while not stop.is_set():
            left = max(deadline - time.monotonic(), 0)
            if notices := list(connection.connection.notifies(timeout=min(left, 1), stop_after=1)):
                return {notice.payload for notice in notices}
            if left <= 1:
                break
    return set()
