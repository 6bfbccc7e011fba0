"""A workload through the policies, in simulated time, beside first-come-first-served and EASY.

It is a seeded model, unless TRACE names a file from the Parallel Workloads Archive.
"""

import os
import statistics
from collections import deque

from benchmarks import traces
from benchmarks.figures import Figure
from scheduler.policies.config import Kind
from tests.scheduler.policies.model import START, Model

PROCESSORS, LOAD, SEED = 128, 0.7, 1
KINDS = Kind.CAPACITY, Kind.FAIR, Kind.FIFO
SHORT_SECONDS = 10  # a job's slowdown is bounded by counting it as at least this long


def measure(scale):
    count = int(2000 * scale)
    if path := os.environ.get("TRACE"):
        jobs = traces.read_swf(path)[:count]
        processors = max(job.size for job in jobs)
    else:
        jobs, processors = traces.modelled(count, PROCESSORS, LOAD, SEED), PROCESSORS
    starts = {
        "first-come-first-served": traces.in_order(jobs, processors, backfills=False),
        "EASY backfill": traces.in_order(jobs, processors, backfills=True),
        **{kind.value: replay(jobs, processors, kind) for kind in KINDS},
    }
    results = {name: judge(jobs, processors, times) for name, times in starts.items()}
    easy = results["EASY backfill"]
    for what, unit in easy:
        for name, result in results.items():
            work = f"{what}, {len(jobs):,} jobs on {processors} processors: {name}"
            against = () if result is easy else ("EASY", easy[what, unit])
            yield Figure(work, result[what, unit], unit, *against)


def replay(jobs, processors, kind):
    """The start times. Each processor is a node, so that any of them will do, as for the others."""
    model = Model(kind=kind)
    model.add_nodes(processors, 1)
    coming, numbers, starts = deque(enumerate(jobs)), {}, {}
    while len(starts) < len(jobs):
        events = [run.started_at + run.group.seconds for run in model.runs]
        now = min(events + ([START + coming[0][1].arrives] if coming else []))
        while coming and START + coming[0][1].arrives <= now:
            number, job = coming.popleft()
            terms = {"nodes": job.size, "seconds": job.seconds, "time_limit_seconds": job.limit}
            numbers[model.submit(user=job.user, **terms)] = number
        model.advance(now - model.now)
        for group in list(model.groups.values()):
            if group.started:
                starts.setdefault(numbers[group], now - START)
                if not group.runs:
                    del model.groups[group.id]
    return [starts[number] for number in range(len(jobs))]


def judge(jobs, processors, starts):
    waits = [start - job.arrives for job, start in zip(jobs, starts, strict=True)]
    slowdowns = [
        max(1, (wait + job.seconds) / max(job.seconds, SHORT_SECONDS))
        for job, wait in zip(jobs, waits, strict=True)
    ]
    span = max(start + job.seconds for job, start in zip(jobs, starts, strict=True)) - min(starts)
    work = sum(job.size * job.seconds for job in jobs)
    return {
        ("Mean wait", "min"): statistics.mean(waits) / 60,
        ("Longest wait", "h"): max(waits) / 3600,
        ("Mean bounded slowdown", "x"): statistics.mean(slowdowns),
        ("Utilisation", "%"): 100 * work / (processors * span),
    }
