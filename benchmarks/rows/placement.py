"""The real scheduler process on a large cluster whose nodes are only rows."""

import random
import time

from benchmarks import inside
from benchmarks.figures import Figure, p95
from clustermgr.core.messages import PROTOCOL, Report, SyncRequest
from clustermgr.core.states import Ending
from tests.live import Clusters

CPUS_PER_ROUND = 3


def measure(scale):
    nodes, clusters, queues = int(10_000 * scale), int(1000 * scale), int(100 * scale)
    with Clusters() as start:
        inside.attach(start("--no-agent"))
        inside.choose_scheduler("none")
        inside.add_nodes(nodes, CPUS_PER_ROUND)
        inside.add_waiting_jobs(clusters, 1000, queues)
        for turn, kind in enumerate(["capacity", "fair", "fifo"], 1):
            size = f"{kind}, {nodes:,} nodes, {1000 * clusters:,} jobs"
            rate = fill(kind, nodes, turn * CPUS_PER_ROUND)
            yield Figure(f"Placements committed: {size}", rate, "/s", at_least=5000)
            refills = [
                refill_seconds(number) for number in random.Random(1).sample(range(nodes), 100)
            ]
            yield Figure(
                f"A freed slot refilled, p95: {size}", 1000 * p95(refills), "ms", at_most=100
            )
            inside.choose_scheduler("none")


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
        time.sleep(0.003)
    return time.perf_counter() - started
