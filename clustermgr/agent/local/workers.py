"""Threads for file transfers. Unlike ThreadPoolExecutor's, they do not hold up the agent's exit."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

MOST_THREADS = 8

logger = logging.getLogger(__name__)


class Workers:
    def __init__(self) -> None:
        self._waiting: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._room = threading.Semaphore(MOST_THREADS)

    def run(self, function: Callable[..., None], *arguments: object) -> None:
        self._waiting.put(partial(function, *arguments))
        if not self._idle.acquire(blocking=False) and self._room.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while True:
            try:
                self._waiting.get()()
            except Exception:
                logger.exception("A file transfer failed unexpectedly.")
            self._idle.release()
