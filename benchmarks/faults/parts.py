"""A long run is many short ones, each on a new cluster. A file keeps their tally across days."""

import json
from collections import Counter
from typing import NamedTuple

FEWEST_FOR_AN_UPGRADE = 10


class Part(NamedTuple):
    seed: int
    faults: int
    jobs: int
    from_release: bool
    sabotaged: bool = False


def divide(seed, faults, jobs, most):
    """Their seeds count up, and those with an even one start from the oldest release."""
    for own_seed, first in enumerate(range(0, faults, most), seed):
        count = min(most, faults - first)
        from_release = own_seed % 2 == 0 and count >= FEWEST_FOR_AN_UPGRADE
        yield Part(own_seed, count, max(jobs * count // faults, 1), from_release)


def record(tally, part, struck, jobs, breaches):
    entry = {"part": part, "struck": struck, "jobs": jobs, "broken": list(breaches)}
    with tally.open("a") as file:
        print(json.dumps(entry), file=file)


def read(tally):
    """By part. Of one that was run again, the later counts."""
    lines = tally.read_text().splitlines() if tally.exists() else []
    return {Part(*entry["part"]): entry for entry in map(json.loads, lines)}


def report(entries):
    struck = sum((Counter(entry["struck"]) for entry in entries.values()), Counter())
    jobs = sum(entry["jobs"] for entry in entries.values())
    print(f"\nIn all: {jobs:,} jobs, {struck.total():,} faults, parts: {len(entries)}")
    for part, entry in entries.items():
        for promise in entry["broken"]:
            print(f"BROKEN with seed {part.seed}: {promise}")
