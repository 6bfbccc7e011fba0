"""Many separate submissions of one job each, from several clients, until the last result."""

import time

from benchmarks import crowd, peers
from benchmarks.figures import Figure
from benchmarks.rows.drain import SLOTS, true
from tests.live import Clusters

# The others are far slower, and their rates do not rise with the count.
PEERS_SHARE = 0.08


def rate(cluster, count, submit=None):
    """Each client calls `submit(client)`, by default for one /bin/true."""
    submit = submit or (lambda client: client.submit(true()))
    ended = "SELECT coalesce(sum(finished_count), 0) FROM jobs_jobcluster"
    each, ((before,),) = count // crowd.CLIENTS, cluster.query(ended)

    def prepare():
        client = cluster.client()
        return lambda: [submit(client) for _ in range(each)]

    def finish():
        connection = cluster.client().connection
        while connection.get("job-clusters/", live=True, page_size=1)["results"]:
            time.sleep(0.1)

    taken = crowd.seconds(prepare, finish)
    assert cluster.query(ended) == [(before + each * crowd.CLIENTS,)], "each job must end once"
    return each * crowd.CLIENTS / taken


def from_every_client(command, count):
    """A shell script."""
    loop = f"for n in $(seq {count // crowd.CLIENTS}); do {command}; done"
    return f"for client in $(seq {crowd.CLIENTS}); do ({loop}) & done; wait"


def slurm_rate(count):
    submit = from_every_client("sbatch -o /dev/null --wrap /bin/true", count)
    taken = peers.slurm(peers.timed(f'{submit}; while [ "$(squeue -h)" ]; do sleep 0.1; done'))
    return taken and count / float(taken)


def htcondor_rate(count):
    one = "echo queue | condor_submit executable=/bin/true log=all.log"
    script = f"{from_every_client(one, count)}; condor_wait all.log"
    with peers.htcondor() as pool:
        return pool and count / float(pool.shell(peers.timed(script)))


def measure(scale):
    count = crowd.CLIENTS * max(int(2000 * scale / crowd.CLIENTS), 1)
    few = crowd.CLIENTS * max(int(count * PEERS_SHARE / crowd.CLIENTS), 1)
    with Clusters() as start:
        cluster = start(*SLOTS)
        python = rate(cluster, count)
        commands = rate(cluster, few, lambda _: cluster.run("run", "--", "/bin/true"))
    work = f"{count:,} separate submissions from {crowd.CLIENTS} Python clients"
    yield Figure(work, python, "/s", "Slurm", slurm := slurm_rate(few), at_least=10)
    yield Figure(work, python, "/s", "HTCondor", htcondor_rate(few), at_least=10)
    taken = peers.hyperqueue("separate", count)
    yield Figure(work, python, "/s", "HyperQueue", taken and count / taken)
    yield Figure(f"{few:,} separate `clustermgr run` commands", commands, "/s", "`sbatch`", slurm)
