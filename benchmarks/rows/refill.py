"""How soon a freed slot is filled again, behind few waiting job clusters and behind many."""

import time
from itertools import islice

from benchmarks import inside
from benchmarks.figures import Figure, p95
from benchmarks.rows.placement import refill_seconds
from tests.live import Clusters

NODES, CPUS, QUEUES = 25, 4, 100
FEW, REFILLS = 100, 100


def measure(scale):
    many = int(10_000 * scale)
    with Clusters() as start:
        inside.attach(start("--no-agent"))
        inside.add_nodes(NODES, CPUS)
        arriving = inside.submissions(1, QUEUES)
        behind_few = p95_ms(arriving, NODES * CPUS + FEW)
        behind_many = p95_ms(arriving, many - FEW)
    work = f"A freed slot refilled, p95, with {many:,} waiting job clusters of 300 kinds"
    yield Figure(work, behind_many, "ms", f"with {FEW}", behind_few, at_most=2)


def p95_ms(arriving, more):
    """Each job that starts is replaced by a new one."""
    list(islice(arriving, more))
    time.sleep(2)  # for the scheduler to catch up
    taken = []
    for turn in range(REFILLS):
        taken.append(refill_seconds(turn % NODES))
        next(arriving)
    return 1000 * p95(taken)
