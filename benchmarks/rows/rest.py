"""What a cluster costs while it has nothing to do, after it has run a job."""

import time

import psutil

from benchmarks.figures import Figure
from benchmarks.rows.drain import SLOTS
from tests.live import Clusters


def mib(processes):
    return sum(process.memory_full_info().pss for process in processes) / 2**20


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def measure(scale):
    with Clusters() as start:
        cluster = start(*SLOTS)
        cluster.run("run", "--wait", "--", "/bin/true")
        time.sleep(5)
        keepers = [
            process
            for process in psutil.process_iter(["cmdline"], ad_value=[])
            if "keeper" in (line := " ".join(process.info["cmdline"])) and str(cluster.home) in line
        ]
        assert keepers, "the keeper was not found"
        tops = [psutil.Process(cluster.process.pid), cluster.part("postgres"), *keepers]

        def everything():
            return {*tops, *(child for top in tops for child in top.children(recursive=True))}

        before, window = cpu_seconds(everything()), 60 * scale
        time.sleep(window)
        percent = 100 * (cpu_seconds(everything()) - before) / window
        yield Figure("`up` at rest, with PostgreSQL (PSS)", mib(everything()), "MiB", at_most=250)
        yield Figure("`up` at rest", percent, "% of a core", at_most=1)
        agent = mib([cluster.part("agent"), *keepers])
        yield Figure("An agent and its keeper (PSS)", agent, "MiB", at_most=50)
