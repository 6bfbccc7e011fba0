"""Workloads of parallel jobs, and two textbook schedulers to compare the policies with."""

import math
import random
from pathlib import Path
from typing import NamedTuple

USERS = 20


class Job(NamedTuple):
    arrives: int
    seconds: int
    limit: int  # the run time that its owner asked for
    size: int  # processors
    user: str


def read_swf(path):
    """A trace in the Standard Workload Format, less the jobs that never ran."""
    jobs = []
    for line in Path(path).read_text().splitlines():
        if (fields := line.split()) and not fields[0].startswith(";"):
            arrives, _, seconds, size, _, _, _, limit = (int(float(f)) for f in fields[1:9])
            if seconds > 0 and size > 0:
                jobs.append(Job(arrives, seconds, max(limit, seconds), size, f"u{fields[11]}"))
    return sorted(jobs)


def modelled(count, processors, load, seed):
    """Sizes, run times and gaps as Lublin and Feitelson's model has them for jobs of all types.

    Arrivals are stretched to offer the load. The model has no users or time limits: here a few
    users submit most jobs, and ask for one to four times what they need.
    """
    rng = random.Random(seed)
    sizes = [_size(rng, math.log2(processors)) for _ in range(count)]
    times = [_log_gamma(rng, 12, lambda s=size: _run_time_terms(rng, s)) for size in sizes]
    gaps = [_log_gamma(rng, 13, lambda: (10.2303 * 1.0225, 0.4871)) for _ in sizes]
    stretch = sum(map(math.prod, zip(sizes, times, strict=True))) / (load * processors * sum(gaps))
    users = rng.choices(range(USERS), [1 / (rank + 1) for rank in range(USERS)], k=count)
    jobs, clock = [], 0.0
    for size, seconds, gap, user in zip(sizes, times, gaps, users, strict=True):
        clock += gap * stretch
        jobs.append(Job(int(clock), seconds, int(seconds * rng.uniform(1, 4)), size, f"u{user}"))
    return jobs


def _size(rng, largest):
    kind = rng.random()
    if kind < 0.244:
        return 1
    middle = largest - 2.5
    power = rng.uniform(0.8, middle) if rng.random() < 0.86 else rng.uniform(middle, largest)
    return round(2 ** (round(power) if kind < 0.244 + 0.576 else power))


def _run_time_terms(rng, size):
    return (4.2, 0.94) if rng.random() < 0.78 - 0.0054 * size else (312, 0.03)


def _log_gamma(rng, most, terms):
    while (drawn := rng.gammavariate(*terms())) > most:
        pass
    return int(math.exp(drawn))


def in_order(jobs, processors, *, backfills):
    """The start times under first-come-first-served, or with backfilling under EASY."""
    starts, waiting, running, arrived = {}, [], [], 0
    while len(starts) < len(jobs):
        ends = [starts[n] + jobs[n].seconds for n in running]
        now = min(ends + [job.arrives for job in jobs[arrived : arrived + 1]])
        running = [n for n, end in zip(running, ends, strict=True) if end > now]
        while arrived < len(jobs) and jobs[arrived].arrives <= now:
            waiting.append(arrived)
            arrived += 1
        free = processors - sum(jobs[n].size for n in running)
        promised, spare = None, 0  # when the first that does not fit will, and what it then leaves
        for number in list(waiting):
            job = jobs[number]
            is_short = promised is None or now + job.limit <= promised
            if job.size <= free and (is_short or job.size <= spare):
                starts[number], free = now, free - job.size
                spare -= 0 if is_short else job.size
                waiting.remove(number)
                running.append(number)
            elif promised is None:
                if not backfills:
                    break
                due = sorted((starts[n] + jobs[n].limit, jobs[n].size) for n in running)
                promised, spare = _shadow(due, free - job.size)
    return [starts[number] for number in range(len(jobs))]


def _shadow(due, spare):
    for end, size in due:
        if (spare := spare + size) >= 0:
            return end, spare
    raise ValueError("A job is larger than the machine.")
