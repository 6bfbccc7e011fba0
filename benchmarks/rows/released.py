"""The drain rate and latency beside those of the last release, taken in turns."""

import sys

from benchmarks import peers
from benchmarks.figures import Figure, median_seconds, medians_in_turns
from benchmarks.rows.drain import SLOTS, rate
from benchmarks.rows.latency import PAUSE
from tests.live import Clusters
from tests.release import released

ONE_JOB = """
import statistics, time
from clustermgr import Client, JobDescription
client, taken = Client(), []
for _ in range({times}):
    time.sleep({pause})
    started = time.perf_counter()
    job = JobDescription(executable="/bin/true", should_transfer_files="NO")
    client.submit(job).wait(timeout=60)
    taken.append(time.perf_counter() - started)
print(statistics.median(taken))
"""
TURNS = 3


def python_seconds(cluster, times):
    program = ONE_JOB.format(times=times, pause=PAUSE)
    command = [sys.executable, "-P", "-c", program]
    return float(peers.output_of(*command, env=cluster.env, cwd=cluster.home.parent))


def command_seconds(cluster, times, *arguments):
    return median_seconds(lambda: cluster.run(*arguments), times, PAUSE)


def measure(scale):
    jobs, times = int(10_000 * scale), max(int(11 * scale), 3)
    one_job = ("run", "--wait", "--", "/bin/true")
    works = {
        (f"Drain {jobs:,} /bin/true, with cgroups", "/s"): lambda each: rate(each, jobs),
        ("One job, Python client", "ms"): lambda each: 1000 * python_seconds(each, times),
        ("One job, command line", "ms"): lambda each: 1000 * command_seconds(each, times, *one_job),
        ("`q`", "ms"): lambda each: 1000 * command_seconds(each, times, "q"),
    }
    with Clusters() as start:
        clusters = start(*SLOTS), released.cluster(start, *SLOTS)
        for (work, unit), take in works.items():
            today, before = medians_in_turns(take, clusters, TURNS)
            target = {"at_least": 0.95} if unit == "/s" else {"at_most": 1.05}
            yield Figure(work, today, unit, released.OLDEST, before, **target)
