"""Two arrays whose jobs wait for each other in pairs, beside two that do not, taken in turns."""

from functools import partial

from benchmarks.figures import Figure, medians_in_turns, seconds
from benchmarks.rows.drain import SLOTS
from tests.live import Clusters

TURNS = 3


def rate(cluster, jobs, paired):
    sweep = ("run", "--terse", "--array", jobs)

    def run_both():
        first = cluster.run(*sweep, "--", "/bin/true").stdout.strip()
        order = ("--after-each", first) if paired else ()
        cluster.run(*sweep, *order, "--wait", "--", "/bin/true")
        cluster.run("wait", first)

    return 2 * jobs / seconds(run_both)


def measure(scale):
    jobs = int(10_000 * scale)
    with Clusters() as start:
        cluster = start(*SLOTS)
        paired, free = medians_in_turns(partial(rate, cluster, jobs), (True, False), TURNS)
    work = f"`--after-each` over two arrays of {jobs:,}"
    yield Figure(work, paired, "/s", "without", free, at_least=0.7)
