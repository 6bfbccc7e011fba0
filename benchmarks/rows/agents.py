"""Many agents on the real protocol, over real connections, running jobs that only pretend."""

import asyncio
import random
import resource
import statistics
import time
from contextlib import suppress

import msgspec
import uvloop

from benchmarks import inside
from benchmarks.figures import Figure, p95, seconds
from benchmarks.rows.listing import LISTS, get
from clustermgr.agent.protocol import Protocol
from clustermgr.core.messages import JoinRequest, NodeStatus, Report, SyncReply
from clustermgr.core.states import Ending
from tests.live import Clusters

# Short enough that a starved agent would be LOST within the run, and still five heartbeats.
NODE_TIMEOUT_SECONDS = 300
JOB_SECONDS = (20, 60)
JOBS_PER_NODE = 0.3
WAVES = 5  # which end within the time-out, if the servers keep up
FEW_AGENTS = 100


class Agent:
    def __init__(self, port, name, token):
        self.port, self.token, self.facts = port, token, inside.facts(name, 4)
        self.protocol = Protocol("benchmark")
        self.idle, self.calls, self.timer = [], set(), None

    def start(self):
        """Like a real agent, it has a new status for every heartbeat."""
        status = NodeStatus(cpus_used=random.random(), disk_free_mib=random.randrange(10**6))
        self.protocol.describe(self.facts, status, time.monotonic())
        self.step()
        asyncio.get_running_loop().call_later(self.protocol.heartbeat_seconds, self.start)

    def step(self):
        for request in self.protocol.requests(time.monotonic(), time.time()):
            call = asyncio.create_task(self.call(request))
            self.calls.add(call)
            call.add_done_callback(self.calls.remove)
        if self.timer:
            self.timer.cancel()
        if (delay := self.protocol.due_at - time.monotonic()) < float("inf"):
            self.timer = asyncio.get_running_loop().call_later(max(delay, 0.001), self.step)

    async def call(self, request):
        try:
            reply = await self.post(msgspec.json.encode(request))
        except (OSError, asyncio.IncompleteReadError):
            self.protocol.failed(request, time.monotonic())
        else:
            for start in self.protocol.answered(request, reply, time.monotonic()).starts:
                container, now = start.launch.container, time.time()
                self.report(Report(container, now))
                ended = Report(container, now, ending=Ending.EXITED, exit_code=0)
                loop = asyncio.get_running_loop()
                loop.call_later(random.uniform(*JOB_SECONDS), self.report, ended)
        self.step()

    def report(self, report):
        self.protocol.heard([report], (), time.monotonic())
        self.step()

    async def post(self, body):
        reader, writer = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        writer.write(
            b"POST /agent/sync HTTP/1.1\r\nHost: 127.0.0.1\r\nAuthorization: Bearer %b\r\n"
            b"Content-Length: %d\r\n\r\n%b" % (self.token.encode(), len(body), body)
        )
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        length = head.partition(b"content-length:")[2].partition(b"\r")[0]
        content = await reader.readexactly(int(length or 0))
        if self.idle:
            writer.close()
        else:
            self.idle.append((reader, writer))
        if not head.startswith(b"http/1.1 2"):
            raise OSError(content)
        return msgspec.json.decode(content, type=SyncReply) if content else None


def measure(scale):
    count = max(int(10_000 * scale), FEW_AGENTS)
    jobs = int(count * JOBS_PER_NODE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Clusters() as start:
        timeout = {"CLUSTERMGR_NODE_TIMEOUT_SECONDS": str(NODE_TIMEOUT_SECONDS)}
        cluster = start("--no-agent", env=timeout)
        inside.attach(cluster)
        among_few, among_all = uvloop.run(run(cluster, count, jobs))
        lost, ended = cluster.log.count("to LOST"), finished(cluster)

    work, few = f"{count:,} agents", f"{FEW_AGENTS} agents"
    yield Figure(f"{work}: falsely LOST", lost, "nodes", at_most=0)
    yield Figure(f"{work}: jobs ended in {NODE_TIMEOUT_SECONDS} s", ended, "jobs", at_least=jobs)
    for name, of in (("median", statistics.median), ("p95", p95)):
        value, baseline = 1000 * of(among_all), 1000 * of(among_few)
        yield Figure(f"{work}: pages and lists, {name}", value, "ms", few, baseline, at_most=2)


def finished(cluster):
    return cluster.query("SELECT finished_count FROM jobs_jobcluster ORDER BY id DESC")[0][0]


async def run(cluster, count, jobs):
    """The seconds that pages took among a few agents, and among all."""
    running = jobs // WAVES
    sweep = ("--max-running", running, "--send", "/bin/true", "--", "true")
    await boot(cluster, range(FEW_AGENTS))
    await asyncio.to_thread(cluster.run, "run", "--array", jobs, *sweep)
    among_few = await look_at_pages(cluster, JOB_SECONDS[0], until=lambda: False)
    await asyncio.to_thread(cluster.run, "rm", 1)
    await boot(cluster, range(FEW_AGENTS, count))
    await asyncio.to_thread(cluster.run, "run", "--array", jobs, *sweep)
    among_all = await look_at_pages(
        cluster, NODE_TIMEOUT_SECONDS, until=lambda: finished(cluster) == jobs
    )
    return among_few, among_all


async def boot(cluster, numbers):
    for name, token in (await asyncio.to_thread(join, numbers)).items():
        Agent(cluster.port, name, token).start()
        await asyncio.sleep(0.008)  # over one heartbeat or more, as machines would boot
    while await asyncio.to_thread(cluster.query, "SELECT 1 FROM nodes_node WHERE state = 'NEW'"):
        await asyncio.sleep(1)


def join(numbers):
    from clustermgr.control import membership

    names = (f"n{number:05}" for number in numbers)
    return {name: membership.join(JoinRequest(name, "benchmark")).token for name in names}


async def look_at_pages(cluster, longest_seconds, until):
    taken = []
    with suppress(TimeoutError):
        async with asyncio.timeout(longest_seconds):
            while not await asyncio.to_thread(until):
                for path in LISTS:
                    taken.append(await asyncio.to_thread(seconds, lambda p=path: get(cluster, p)))
                    await asyncio.sleep(0.25)
    return taken
