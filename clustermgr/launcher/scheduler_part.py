"""The body of the scheduler process."""

import signal
import threading

from clustermgr.launcher import django_project


def schedule() -> None:
    with django_project.entered():
        from clustermgr.control import leader, retention
        from clustermgr.launcher import old_code, schema
        from clustermgr.schedules import firing

        applied = schema.migrate()
        django_project.set_start_up_aside()
        stop = _event_set_by_signals()
        with old_code.stopped_by_migrations(applied, stop.set):
            leader.run(stop, chores=[retention.chore(), firing.chore()])


def _event_set_by_signals() -> threading.Event:
    stop = threading.Event()
    for number in django_project.STOP_SIGNALS:
        # From another thread: the one that a handler interrupts may hold the event's own lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    return stop
