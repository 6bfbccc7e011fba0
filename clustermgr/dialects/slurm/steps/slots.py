"""Sharing a job's CPUs and GPUs between the steps that run at once.

Each is a byte of one file, which a step locks. So it is free again however its srun ends. The
file's length counts the steps.
"""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from clustermgr.dialects.slurm.steps.allocation import Allocation
from clustermgr.dialects.slurm.steps.layout import Layout, Share

LONGEST_PAUSE_SECONDS = 1.0
_TURN = 0  # the byte that is locked while a step chooses
_ALL = 0  # as a count of bytes


class Seat(NamedTuple):
    """A share, and where it is."""

    share: Share
    rank: int
    gpus: list[int]  # places in the node's CUDA_VISIBLE_DEVICES


class Slots:
    def __init__(self, path: str | None, job: Allocation, *, overlaps: bool) -> None:
        """Without the job's file, a step knows of no other."""
        self._job, self._file = job, None
        with suppress(FileNotFoundError):  # never closed, which would drop our locks
            self._file = os.open(path or "", os.O_WRONLY | os.O_APPEND)
        self._overlaps = overlaps

    def take(self, layout: Layout, on_wait: Callable[[], None]) -> list[Seat]:
        """They are ours until this process ends."""
        waited = 0.0
        while True:
            self._lockf(fcntl.LOCK_EX, _TURN, 1)
            if seats := self._choose(layout):
                self._lockf(fcntl.LOCK_UN, _TURN, 1)
                return seats
            self._lockf(fcntl.LOCK_UN, _TURN, _ALL)
            if not waited:
                on_wait()
            time.sleep(pause := min(0.05 + waited / 20, LONGEST_PAUSE_SECONDS))
            waited += pause

    def next_step(self) -> int:
        if self._file is None:
            return 0
        os.write(self._file, b".")
        return os.lseek(self._file, 0, os.SEEK_CUR) - 1

    def _lockf(self, operation: int, first: int, count: int) -> None:
        if self._file is not None and not self._overlaps:
            fcntl.lockf(self._file, operation, count, first)

    def _choose(self, layout: Layout) -> list[Seat] | None:
        seats: list[Seat] = []
        for rank in (*layout.required, *layout.optional):
            if seat := self._take_on(rank, layout.shares[len(seats)]):
                seats.append(seat)
            elif rank in layout.required:
                return None
            if len(seats) == len(layout.shares):
                return seats
        return None

    def _take_on(self, rank: int, share: Share) -> Seat | None:
        cpus, gpus = self._job.cpus, self._job.gpus
        first = _TURN + 1 + rank * (cpus + gpus)
        own_cpus = self._lock(first, cpus, share.cpus)
        own_gpus = self._lock(first + cpus, gpus, share.gpus)
        if (len(own_cpus), len(own_gpus)) == (share.cpus, share.gpus):
            return Seat(share, rank, own_gpus)
        self._lockf(fcntl.LOCK_UN, first, cpus + gpus)
        return None

    def _lock(self, first: int, count: int, wanted: int) -> list[int]:
        def is_won(place: int) -> bool:
            with suppress(BlockingIOError, PermissionError):
                self._lockf(fcntl.LOCK_EX | fcntl.LOCK_NB, first + place, 1)
                return True
            return False

        return list(islice(filter(is_won, range(count)), wanted))
