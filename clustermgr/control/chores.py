"""What the leader does by the clock, on threads of their own so that no pass waits for it."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from functools import wraps

from django.db import OperationalError, connection

from clustermgr.web.queries import Compiled
from jobs.models import JobCluster
from scheduler.loop.leadership import Leadership

log = logging.getLogger(__name__)
Chore = tuple[float, Callable[[], object]]  # how many seconds apart, and what
_UNENDED = Compiled(JobCluster.objects.filter(ended_at=None).values_list("pk")[:1])


def while_jobs_live(chore: Callable[[], object]) -> Callable[[], object]:
    """For one that acts only on jobs that have not ended, so that it costs little at rest."""
    return wraps(chore)(lambda: _UNENDED.first() and chore())


class Chores:
    """The threads of one term as leader."""

    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership
        self._term_over = threading.Event()

    def repeat(self, chores: Sequence[Chore]) -> None:
        """Do these in turn on one thread, each as often as it asks."""

        def work() -> None:
            due = [time.monotonic()] * len(chores)
            while not self._term_over.wait(max(min(due) - time.monotonic(), 0)):
                turn = due.index(min(due))
                seconds, chore = chores[turn]
                self._attempt(chore)
                due[turn] = time.monotonic() + seconds

        _on_a_thread(work)

    def once(self, chore: Callable[..., object], *arguments: object) -> threading.Thread:
        return _on_a_thread(lambda: self._attempt(chore, *arguments))

    def end(self) -> None:
        self._term_over.set()

    def _attempt(self, chore: Callable[..., object], *arguments: object) -> None:
        try:
            # After a freeze, this thread may wake before the loop has learnt that it is deposed.
            if self._leadership.still_leads():
                chore(*arguments)
        except OperationalError as error:
            log.warning("%s will be tried again: %s", chore.__name__, str(error).partition("\n")[0])
            connection.close()
        except Exception:
            log.exception("%s failed", chore.__name__)


def _on_a_thread(work: Callable[[], None]) -> threading.Thread:
    def work_and_close() -> None:
        work()
        connection.close()

    thread = threading.Thread(target=work_and_close, name="chores", daemon=True)
    thread.start()
    return thread
