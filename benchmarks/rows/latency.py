"""One job on an idle cluster, from submitting it to having its result."""

import sys

from benchmarks import peers
from benchmarks.figures import Figure, median_seconds
from benchmarks.rows.drain import SLOTS, true
from tests.live import Clusters

PAUSE = 0.3
LIBRARIES = "import click, http.client, msgspec, tomllib"  # that every command needs
HTCONDOR_PAUSE = 3  # sooner after the last job, it waits 2 s for its next negotiation cycle


def in_one_request(connection):
    job = {"command": ["/bin/true"], "transfer": "never"}
    assert connection.call("POST", "job-clusters/", job, query={"wait": 60})["ended_at"]


def measure(scale):
    times = max(int(31 * scale), 5)
    srun = peers.slurm(peers.timed("srun /bin/true", times, PAUSE))
    with peers.htcondor() as pool:
        submit = "echo queue | condor_submit executable=/bin/true log=$i.log; condor_wait $i.log"
        htcondor = pool and pool.shell(peers.timed(submit, 7, HTCONDOR_PAUSE))
    with Clusters() as start:
        cluster = start(*SLOTS)
        client = cluster.client()
        python = median_seconds(lambda: client.submit(true()).wait(timeout=60), times, PAUSE)
        http = median_seconds(lambda: in_one_request(client.connection), times, PAUSE)
        cli = median_seconds(lambda: cluster.run("run", "--wait", "--", "/bin/true"), times, PAUSE)
    imports = median_seconds(lambda: peers.output_of(sys.executable, "-c", LIBRARIES), times)
    srun, htcondor = (text and 1000 * float(text) for text in (srun, htcondor))
    yield Figure("One job, Python client", 1000 * python, "ms", "srun", srun, at_most=0.5)
    yield Figure("One job, one request with `wait`", 1000 * http, "ms", "srun", srun)
    yield Figure("One job, command line", 1000 * cli, "ms", "HTCondor", htcondor, at_most=1)
    yield Figure("Python with the command's libraries", 1000 * imports, "ms", "HTCondor", htcondor)
