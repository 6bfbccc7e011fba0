"""Samples on their way from the keeper to the server, which gets them a few at a time."""

import math
import threading
from collections.abc import Callable, Iterable

from clustermgr.core.samples import MAX_SAMPLES_PER_SYNC, SAMPLE_SECONDS, GpuReading, Sample

BATCH_SECONDS = 25  # each batch costs the server a statement
YOUNG_SECONDS = 120  # someone may well be watching a job that has just started

ReadGpu = Callable[[int, int], GpuReading]  # from a container and the index of one of its GPUs


class Sampler:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._new: list[Sample] = []
        self._ready: list[Sample] = []
        self._due_at = math.inf

    def heard(self, samples: Iterable[Sample]) -> None:
        with self._lock:
            self._new += samples

    def take(self, read_gpu: ReadGpu, now: float) -> list[Sample]:
        """Call it with each look at the GPUs. It returns nothing until a batch is due."""
        with self._lock:
            new, self._new = self._new, []
        latest = {sample.container: sample.second for sample in new}
        for sample in new:
            # What the keeper held while there was no agent is too old for today's readings.
            if sample.second >= latest[sample.container] - 2 * SAMPLE_SECONDS:
                sample.gpus = [read_gpu(sample.container, gpu.index) for gpu in sample.gpus]
            wait = BATCH_SECONDS if sample.second > YOUNG_SECONDS else 0
            self._due_at = min(self._due_at, now + wait)
        self._ready += new
        if now < self._due_at:
            return []
        batch, self._ready, self._due_at = self._ready, [], math.inf
        return batch[-MAX_SAMPLES_PER_SYNC:]
