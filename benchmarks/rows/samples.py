"""What samples add to the CPU time of the server and PostgreSQL, with 10,000 jobs running.

The agents speak the real protocol, and report as keepers do. The jobs only pretend.
"""

import asyncio
import random
import time
from contextlib import suppress

import psutil
import uvloop

from benchmarks import inside
from benchmarks.figures import Figure
from benchmarks.rows.agents import Agent
from clustermgr.agent.keeper.run import LONGEST_REPORT_SECONDS
from clustermgr.agent.local.sampler import Sampler
from clustermgr.agent.service import LONGEST_LOOK_SECONDS
from clustermgr.core.messages import JoinRequest, NodeStatus, Report
from clustermgr.core.samples import SAMPLE_SECONDS, Sample
from tests.live import Clusters

JOBS_PER_NODE = 40
AGE_SECONDS = 86400  # an old series is the dearest to thin
WINDOW_SECONDS = 120  # whole rounds of batches, of reports and of autovacuum


class SamplingAgent(Agent):
    is_sampling = False

    def __init__(self, port, name, token):
        super().__init__(port, name, token)
        self.facts, self.sampler = inside.facts(name, JOBS_PER_NODE), Sampler()
        self.started_at, self.second = {}, AGE_SECONDS

    def start(self):
        self.second += SAMPLE_SECONDS
        self.sampler.heard(sample(container, self.second) for container in self.started_at)
        batch = self.sampler.take(None, time.monotonic())
        status = NodeStatus(cpus_used=random.random(), samples=batch if self.is_sampling else [])
        self.protocol.describe(self.facts, status, time.monotonic())
        self.step()
        asyncio.get_running_loop().call_later(LONGEST_LOOK_SECONDS, self.start)

    def report(self, report):
        """No job ends."""
        if not report.ending:
            self.started_at[report.container] = report.started_at
            super().report(report)

    def report_use(self):
        now, ran = time.time(), self.started_at.items()
        reports = [Report(key, at, cpu_seconds=now - at, peak_memory_mib=500) for key, at in ran]
        self.protocol.heard(reports, (), time.monotonic())
        self.step()
        asyncio.get_running_loop().call_later(LONGEST_REPORT_SECONDS, self.report_use)


def sample(container, second):
    return Sample(container, second, SAMPLE_SECONDS, random.randrange(100) / 100, 500)


def measure(scale):
    nodes = max(round(10_000 * scale / JOBS_PER_NODE), 1)
    with Clusters() as start:
        cluster = start("--no-agent")
        inside.attach(cluster)
        from clustermgr.control import membership

        names = [f"n{number:05}" for number in range(nodes)]
        tokens = [membership.join(JoinRequest(name, "benchmark")).token for name in names]
        agents = [SamplingAgent(cluster.port, *pair) for pair in zip(names, tokens, strict=True)]
        without, sampling = uvloop.run(run(cluster, agents))
        ((fresh,),) = cluster.query(
            "SELECT count(*) FROM samples_series WHERE last_second > %s", [AGE_SECONDS]
        )
    assert fresh == nodes * JOBS_PER_NODE, f"only {fresh:,} jobs' samples were stored"
    work = f"The server and PostgreSQL, with {fresh:,} jobs running on {nodes} nodes"
    yield Figure(work, sampling, "% of a core", "without samples", without, at_most=1.2)


async def run(cluster, agents):
    for number, agent in enumerate(agents):
        agent.start()
        first_report = LONGEST_REPORT_SECONDS * number / len(agents)
        asyncio.get_running_loop().call_later(first_report, agent.report_use)
        await asyncio.sleep(LONGEST_LOOK_SECONDS / len(agents))
    jobs = len(agents) * JOBS_PER_NODE
    sweep = ("--array", jobs, "--memory", "1G", "--send", "/bin/true", "--", "true")
    await asyncio.to_thread(cluster.run, "run", *sweep)
    while sum(len(agent.started_at) for agent in agents) < jobs:
        await asyncio.sleep(1)
    await asyncio.to_thread(add_past, cluster)
    without = await percent_of_a_core(cluster)
    SamplingAgent.is_sampling = True
    await asyncio.sleep(LONGEST_LOOK_SECONDS)  # until the first are on their way
    return without, await percent_of_a_core(cluster)


def add_past(cluster):
    """A day of samples for each job, and each at another stage of being due for thinning."""
    from clustermgr.samples import points, recording

    day = [sample(1, second) for second in range(SAMPLE_SECONDS, AGE_SECONDS + 1, SAMPLE_SECONDS)]
    line = points.as_lines(day[-1:])
    cluster.query(
        "INSERT INTO samples_series (container_id, last_second, latest, recent, older, peak_cpus,"
        " gpu_read_seconds, gpu_busy_seconds, peak_gpu_memory_mib, used_gpus)"
        " SELECT id, %s, %s, repeat(%s, (random() * %s)::int), %s, 1, 0, 0, 0, '{}'"
        " FROM jobs_container",
        [
            *(AGE_SECONDS, line, line, recording.RECENT_BYTES // len(line)),
            points.as_lines(points.thinned(points.read("", points.as_lines(day)))),
        ],
    )
    cluster.query("VACUUM ANALYZE")


async def percent_of_a_core(cluster):
    before = await asyncio.to_thread(cpu_seconds, cluster)
    await asyncio.sleep(WINDOW_SECONDS)
    return 100 * (await asyncio.to_thread(cpu_seconds, cluster) - before) / WINDOW_SECONDS


def cpu_seconds(cluster):
    """What has exited counts with its parent, which is therefore read last."""
    seconds = 0
    for top in (psutil.Process(cluster.process.pid), cluster.part("postgres")):
        for process in (*top.children(recursive=True), top):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
    return seconds
