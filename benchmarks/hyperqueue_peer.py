"""Prints the seconds that HyperQueue takes over some tasks: see TASKS."""

import os
import subprocess
import sys
import time

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

from benchmarks import crowd
from benchmarks.figures import seconds


def job_of(tasks):
    job = Job()
    for _ in range(tasks):
        job.program(["/bin/true"], stdout=None, stderr=None)
    return job


def run_to_the_end(client, job):
    """Its own wait polls once a second, so a last task marks the end instead."""
    job.program(["/bin/touch", "done"], stdout=None, stderr=None, priority=-1)
    client.submit(job)
    while not os.path.exists("done"):
        time.sleep(0.01)


def accept(server, tasks):
    client = Client(server)
    return seconds(lambda: client.submit(job_of(tasks)))


def drain(server, tasks):
    client, job = Client(server), job_of(tasks)
    return seconds(lambda: run_to_the_end(client, job))


def separate(server, tasks):
    def prepare():
        client = Client(server)
        return lambda: [client.submit(job_of(1)) for _ in range(tasks // crowd.CLIENTS)]

    return crowd.seconds(prepare, lambda: run_to_the_end(Client(server), Job()))


TASKS = {"accept": accept, "drain": drain, "separate": separate}

task, count, *server = sys.argv[1:]
if server:
    print(TASKS[task](server[0], int(count)))
else:
    # Its server and worker are threads of this process; a client beside them is much slower.
    with LocalCluster(worker_config=None if task == "accept" else WorkerConfig(cores=8)) as cluster:
        subprocess.run([sys.executable, "-P", *sys.argv, cluster.cluster.server_dir], check=True)
