"""The real scheduler process on a large cluster whose nodes are only rows.

Each contender has a cluster and a process of its own, and they take turns.
"""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

from benchmarks import inside
from benchmarks.figures import Figure
from clustermgr.core.messages import PROTOCOL, Report, SyncRequest
from clustermgr.core.states import Ending
from tests.release import released

KINDS = "capacity", "fair", "fifo"
CPUS_PER_ROUND = 3
CARDS = {"gpus": len(KINDS) * CPUS_PER_ROUND}
# So high that they are counted and checked for every job, and stop none.
CAPS = {"cpus": 10**6, "memory_mib": 10**9, "gpus": 10**6, "running": 10**6}
# It also runs in the release's source, where it finds that release's own benchmarks.
CONTENDER = """
import contextlib, random, sys
from benchmarks import figures, inside
from benchmarks.rows.placement import CPUS_PER_ROUND, fill, refill_seconds
from tests.live import Clusters
answers = sys.stdout
with contextlib.redirect_stdout(sys.stderr), Clusters() as start:
    inside.attach(start("--no-agent"))
    inside.choose_scheduler("none")
    inside.add_nodes({nodes}, CPUS_PER_ROUND, **{cards})
    inside.add_waiting_jobs({nodes} // 10, 1000, {nodes} // 100, **{needs})
    if {caps}:
        from scheduler.models import Queue
        Queue.objects.filter(path__in=["root", "root.q0"]).update(max_per_user={caps})
    print(file=answers, flush=True)
    for turn, kind in enumerate(map(str.strip, sys.stdin), 1):
        rate = fill(kind, {nodes}, turn * CPUS_PER_ROUND)
        refills = [refill_seconds(n) for n in random.Random(1).sample(range({nodes}), {refills})]
        inside.choose_scheduler("none")
        print(rate, refills and figures.p95(refills) or 0, file=answers, flush=True)
"""


def measure(scale):
    nodes = int(10_000 * scale)
    variants = {
        "plain": {"refills": 100},
        "release": {"source": released.source(released.OLDEST)},
        "caps": {"caps": CAPS},
        "whole": {"cards": CARDS, "needs": {"gpus": 1}},
        "shares": {"cards": CARDS, "needs": {"gpu_share_mib": 10240}},
    }
    with ExitStack() as stack:
        rounds = {n: stack.enter_context(contender(nodes, **how)) for n, how in variants.items()}
        for kind in KINDS:
            taken = {name: take_round(kind) for name, take_round in rounds.items()}
            size = f"{kind}, {nodes:,} nodes, {100 * nodes:,} jobs"
            for work, name, against, other, least in (
                ("Placements committed", "plain", released.OLDEST, "release", 1.5),
                ("Placements with caps", "caps", "without", "plain", 0.9),
                ("Placements of GPU shares", "shares", "whole GPUs", "whole", 0.8),
                ("Placements of GPU shares", "shares", "no GPUs", "plain", None),
            ):
                rate, baseline = taken[name][0], taken[other][0]
                yield Figure(f"{work}: {size}", rate, "/s", against, baseline, at_least=least)
            refill = 1000 * taken["plain"][1]
            yield Figure(f"A freed slot refilled, p95: {size}", refill, "ms", at_most=100)


@contextmanager
def contender(nodes, source=released.REPOSITORY, cards=None, needs=None, caps=None, refills=0):
    """A function that fills its cluster once more, and returns the rate and a refill's time."""
    terms = {"cards": cards or {}, "needs": needs or {}, "caps": caps, "refills": refills}
    with subprocess.Popen(
        [sys.executable, "-P", "-c", CONTENDER.format(nodes=nodes, **terms)],
        env=os.environ | {"PYTHONPATH": str(source)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def take_round(kind):
            print(kind, file=process.stdin, flush=True)
            rate, refill = map(float, process.stdout.readline().split())
            return rate, refill

        process.stdout.readline()
        yield take_round


def fill(kind, nodes, cpus):
    """Give every node more CPUs while scheduling is off, then time the scheduler filling them."""
    from django.db.models import Sum

    from jobs.models import JobGroup
    from nodes.models import THIS_TRANSACTION, Node

    Node.objects.update(cpus=cpus, changed_in=THIS_TRANSACTION)
    time.sleep(5)  # lets the scheduler read the new sizes, and autovacuum see the new rows
    started = time.perf_counter()
    inside.choose_scheduler(kind)
    while JobGroup.objects.aggregate(all=Sum("running"))["all"] < nodes * cpus:
        time.sleep(0.1)
    return nodes * CPUS_PER_ROUND / (time.perf_counter() - started)


def refill_seconds(number):
    """From the commit of a container's end to the commit of its successor."""
    from clustermgr.control.sync import intake
    from jobs.models import Container
    from nodes.models import Node

    time.sleep(0.1)
    node = Node.objects.get(name=f"n{number:05}")
    container = Container.objects.filter(node=node, ended_at=None).earliest("pk")
    report = Report(container.pk, ending=Ending.EXITED, exit_code=0)
    request = SyncRequest(protocol=PROTOCOL, instance="", sent_at=time.time(), reports=[report])
    intake.record(node, request)
    started = time.perf_counter()
    while not Node.objects.filter(pk=node.pk, booked_cpus=node.cpus).exists():
        time.sleep(0.001)
    return time.perf_counter() - started
