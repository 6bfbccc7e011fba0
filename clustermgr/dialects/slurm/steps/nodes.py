"""What a batch job of several nodes runs: `list` before its script, and `wait` elsewhere."""

import os
import signal
import sys
import time

from clustermgr.client.connection import Connection, retry_while_away
from clustermgr.core.errors import ClusterError
from clustermgr.core.job_variables import CONTAINER
from clustermgr.dialects.slurm import hostlists
from clustermgr.dialects.slurm.steps import allocation

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.2, 5


def print_hosts(connection: Connection) -> None:
    job = os.environ["CLUSTERMGR_JOB_ID"]
    print(hostlists.compress(retry_while_away(lambda: allocation.hosts_of(connection, job))))


def wait_for_the_script(connection: Connection) -> None:
    """No signal ends this, since the node's tasks would end with it, and lose their grace."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    first, since = f"{os.environ[CONTAINER].rpartition('_')[0]}_000001", time.monotonic()
    while not retry_while_away(lambda: connection.get(f"containers/{first}/"))["ended_at"]:
        pause = SHORTEST_PAUSE_SECONDS + (time.monotonic() - since) / 50
        if signal.sigtimedwait([signal.SIGTERM], min(pause, LONGEST_PAUSE_SECONDS)):
            since = time.monotonic()


if __name__ == "__main__":
    try:
        {"list": print_hosts, "wait": wait_for_the_script}[sys.argv[1]](Connection.configured())
    except ClusterError as error:
        sys.exit(f"This node cannot find the job's other nodes: {error}")
