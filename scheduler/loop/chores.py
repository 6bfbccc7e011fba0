"""What the leader does by the clock, on threads of their own so that no pass waits for it."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from django.db import OperationalError, connection
from django.utils import timezone

from jobs.models import JobGroup
from scheduler.loop.leadership import Leadership
from scheduler.models import QueueSample

log = logging.getLogger(__name__)
Chore = tuple[float, Callable[[], object]]  # how many seconds apart, and what

SAMPLE_SECONDS = 60


def start(
    chores: Sequence[Chore], leadership: Leadership, stop: threading.Event
) -> threading.Thread:
    thread = threading.Thread(
        target=_work, args=(chores, leadership, stop), name="chores", daemon=True
    )
    thread.start()
    return thread


def _work(chores: Sequence[Chore], leadership: Leadership, stop: threading.Event) -> None:
    due = [time.monotonic()] * len(chores)
    while not stop.wait(max(min(due) - time.monotonic(), 0)):
        turn = due.index(min(due))
        seconds, chore = chores[turn]
        try:
            # After a freeze, this thread may wake before the loop has learnt that it is deposed.
            if not leadership.still_leads():
                break
            chore()
        except OperationalError as error:
            log.warning("%s will be tried again: %s", chore.__name__, error)
            connection.close()
        except Exception:
            log.exception("%s failed", chore.__name__)
        due[turn] = time.monotonic() + seconds
    connection.close()


def sample_queues() -> None:
    """Note each busy queue's use, for the charts."""
    now = timezone.now()
    totals: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for group in JobGroup.objects.filter(cluster__ended_at=None):
        used = group.request * (group.running * group.needs.nodes)
        totals[group.queue_id].update(
            cpus=used.cpus,
            memory_mib=used.memory_mib,
            gpus=used.gpus,
            running=group.running,
            waiting=group.waiting + group.standby,
        )
    QueueSample.objects.bulk_create(
        QueueSample(at=now, queue_id=queue_id, **total)
        for queue_id, total in totals.items()
        if total.total()
    )
