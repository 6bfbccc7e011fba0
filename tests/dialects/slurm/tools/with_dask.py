import os

from dask_jobqueue import SLURMCluster
from distributed import Client

ON_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}

with (
    SLURMCluster(
        cores=1, memory="1GB", walltime="00:05:00", nanny=False, scheduler_options=ON_LOOPBACK
    ) as cluster,
    Client(cluster) as client,
):
    cluster.scale(jobs=1)
    total = client.submit(sum, client.map(lambda number: number**2, range(10)))
    print(total.result(), client.submit(lambda: os.environ["SLURM_JOB_ID"]).result())
