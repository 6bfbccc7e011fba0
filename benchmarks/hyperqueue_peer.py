"""Prints the seconds that HyperQueue takes to drain or to accept some tasks."""

import os
import subprocess
import sys
import time

from hyperqueue import Client, Job
from hyperqueue.cluster import LocalCluster, WorkerConfig

task, jobs, *server = sys.argv[1:]
if not server:
    # Its server and worker are threads of this process; a client beside them is much slower.
    workers = WorkerConfig(cores=8) if task == "drain" else None
    with LocalCluster(worker_config=workers) as cluster:
        subprocess.run([sys.executable, "-P", *sys.argv, cluster.cluster.server_dir], check=True)
    sys.exit()

client, job = Client(server[0]), Job()
started = time.perf_counter()
for _ in range(int(jobs)):
    job.program(["/bin/true"], stdout=None, stderr=None)
if task == "drain":
    # Its own wait polls once a second, so a last task marks the end instead.
    job.program(["/bin/touch", "done"], stdout=None, stderr=None, priority=-1)
    started = time.perf_counter()
client.submit(job)
while task == "drain" and not os.path.exists("done"):
    time.sleep(0.01)
print(time.perf_counter() - started)
