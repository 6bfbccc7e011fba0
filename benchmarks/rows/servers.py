"""Whether a second server adds capacity, and what it costs to lose one under load."""

import asyncio
import re
import threading
import time
from contextlib import contextmanager

import uvloop

from benchmarks.figures import Figure, medians_in_turns
from benchmarks.rows import submissions
from benchmarks.rows.drain import SLOTS, true
from tests import nginx
from tests.live import Clusters

CALLERS = 32
TURNS = 3


def answers_a_second(port, token, duration):
    """Callers that cost next to nothing, so that the cores are left to the servers."""
    request = (
        b"GET /api/v1/job-clusters/1/ HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        b"Authorization: Bearer %b\r\n\r\n" % token.encode()
    )

    async def call(until):
        answers, writer = 0, None
        while time.monotonic() < until:
            if not writer:
                reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            assert head.startswith(b"http/1.1 200"), head
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            answers += 1
            if b"connection: close" in head or time.monotonic() >= until:
                writer = writer.close()
        return answers

    async def call_together():
        until = time.monotonic() + duration
        return sum(await asyncio.gather(*(call(until) for _ in range(CALLERS))))

    return uvloop.run(call_together()) / duration


def compare(work, two, one, duration):
    """Each of the two is a port and a token."""
    with_two, with_one = medians_in_turns(
        lambda each: answers_a_second(*each, duration), (two, one), TURNS
    )
    return Figure(work, with_two, "/s", "one", with_one, at_least=1.2)


@contextmanager
def balanced(*ports):
    servers = "".join(f"server 127.0.0.1:{port}; " for port in ports)
    location = 'proxy_pass http://servers; proxy_http_version 1.1; proxy_set_header Connection "";'
    with nginx.serving(
        lambda port: (
            f"upstream servers {{ {servers} keepalive {CALLERS}; }} "
            f"server {{ listen 127.0.0.1:{port}; location / {{ {location} }} }}"
        )
    ) as port:
        yield port


def measure(scale):
    duration, count = max(3 * scale, 1), int(2000 * scale)
    with Clusters() as start:
        one, two = start(*SLOTS), start(*SLOTS, "--servers=2")
        for cluster in (one, two):
            cluster.client().submit(true()).wait(timeout=60)
        ends = [(cluster.port, cluster.token) for cluster in (two, one)]
        yield compare("Requests answered by `up --servers 2`", *ends, duration)

        if nginx.PROGRAM:
            other = start.unstarted(env={"DATABASE_URL": one.database_url})
            other.start("server", "--port=0")
            port = other.wait_for(lambda: re.search(r"Serving \S+:(\d+)", other.log))[1]
            with balanced(one.port, port) as both, balanced(one.port) as first:
                work = "Requests answered by two servers behind nginx"
                yield compare(work, (both, one.token), (first, one.token), duration)

        whole = submissions.rate(two, count)
        killing = threading.Timer(count / whole / 3, two.part("server").kill)
        killing.start()
        wounded = submissions.rate(two, count)
        assert "Starting it again" in two.log
        work = f"{count:,} submissions, none lost or doubled, with one of two servers killed"
        yield Figure(work, wounded, "/s", "neither", whole, at_least=0.5)
