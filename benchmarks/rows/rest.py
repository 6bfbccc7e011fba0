"""What a cluster costs while it has nothing to do, after it has run a job."""

import time

import psutil

from benchmarks.figures import Figure
from benchmarks.rows.drain import SLOTS
from tests.live import Clusters
from tests.release import released


def keepers(cluster):
    found = [
        process
        for process in psutil.process_iter(["cmdline"], ad_value=[])
        if "keeper" in (line := " ".join(process.info["cmdline"])) and str(cluster.home) in line
    ]
    assert found, "the keeper was not found"
    return found


def everything(cluster):
    tops = [psutil.Process(cluster.process.pid), cluster.part("postgres"), *keepers(cluster)]
    return {*tops, *(child for top in tops for child in top.children(recursive=True))}


def mib(processes):
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def cpu_seconds(cluster):
    return sum(sum(process.cpu_times()[:4]) for process in everything(cluster))


def measure(scale):
    with Clusters() as start:
        clusters = start(*SLOTS), released.cluster(start, *SLOTS)
        for cluster in clusters:
            cluster.run("run", "--wait", "--", "/bin/true")
        time.sleep(6)  # until the job's slot is cleared away
        before, window = [*map(cpu_seconds, clusters)], 60 * scale
        time.sleep(window)
        cpu = [
            100 * (cpu_seconds(c) - was) / window for c, was in zip(clusters, before, strict=True)
        ]
        memory = [mib(everything(cluster)) for cluster in clusters]
        for work, (today, then), unit in (
            ("memory (PSS)", memory, "MiB"),
            ("CPU", cpu, "% of a core"),
        ):
            yield Figure(f"`up` at rest: {work}", today, unit, released.OLDEST, then, at_most=1)

        alone, other = clusters
        other.close()  # which shared some of the pages
        work = "`up` at rest and alone, with PostgreSQL (PSS)"
        yield Figure(work, mib(everything(alone)), "MiB", at_most=236)
        agent = mib([alone.part("agent"), *keepers(alone)])
        yield Figure("An agent and its keeper (PSS)", agent, "MiB", at_most=50)
