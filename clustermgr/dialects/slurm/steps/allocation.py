"""The running job in which a step starts its tasks."""

import os
import socket
from typing import NamedTuple

from clustermgr.client.connection import Connection, Row
from clustermgr.core.errors import Refused
from clustermgr.core.ids import job_id
from clustermgr.core.job_variables import CONTAINER
from clustermgr.core.states import Status
from clustermgr.dialects.slurm import hostlists, records, stored


class Allocation(NamedTuple):
    job: str  # our id
    slurm_id: str
    hosts: list[str]  # by rank
    cpus: int  # on each
    gpus: int
    here: int | None = None  # the rank that this process runs in, if any

    @property
    def variables(self) -> dict[str, str]:
        return {
            **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), self.slurm_id),
            **dict.fromkeys(
                ("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hostlists.compress(self.hosts)
            ),
        }


def from_environment() -> Allocation | None:
    """The job that the caller is in, which takes no request to find out."""
    env = os.environ
    cpus = env.get("SLURM_JOB_CPUS_PER_NODE", "").partition("(")[0]
    slurm_id, gpus = env.get("SLURM_JOB_ID", ""), env.get("SLURM_GPUS_ON_NODE", "0")
    if not (env.get("SLURM_JOB_NODELIST") and all(map(str.isdecimal, (slurm_id, cpus, gpus)))):
        return None
    cluster, index = stored.split_job_id(int(slurm_id))
    job, hosts = job_id(cluster, index or 0), hostlists.expand(env["SLURM_JOB_NODELIST"])
    # A container's id ends in its rank, counted from 1.
    here = (
        int(env[CONTAINER].rpartition("_")[2]) - 1 if env.get("CLUSTERMGR_JOB_ID") == job else None
    )
    return Allocation(job, slurm_id, hosts, int(cpus), int(gpus), here)


def named(connection: Connection, slurm_id: str) -> Allocation:
    failure = f"Unable to confirm allocation for job {slurm_id}"
    found = records.resolve(connection, slurm_id)
    if len(found) != 1 or "-" in found[0]:
        raise Refused(f"{failure}: Invalid job id specified")
    cluster, _, index = found[0].partition(".")
    job = connection.get(f"applications/{cluster}.{index or 0}/")
    if job["status"] != Status.RUNNING:
        raise Refused(f"{failure}: it is not running.")
    return of_job(connection, job, cluster + stored.id_suffix(int(index)) if index else cluster)


def of_job(connection: Connection, job: Row, slurm_id: str) -> Allocation:
    hosts = hosts_of(connection, job["id"])
    return Allocation(job["id"], slurm_id, hosts, job["cpus"], job["gpus"])


def node_names(connection: Connection, job: str) -> list[str]:
    """Of its latest attempt, by rank."""
    cluster, _, index = job.partition(".")
    rows = list(connection.listing("containers/", cluster=cluster, index=index))
    latest = max((row["attempt"] for row in rows), default=0)
    by_rank = sorted((row["rank"], row["node"]) for row in rows if row["attempt"] == latest)
    return [name for _, name in by_rank]


def hosts_of(connection: Connection, job: str) -> list[str]:
    """Programs connect to these, so a node's address stands in for a name that leads nowhere."""
    names = node_names(connection, job)
    addresses = [connection.get(f"nodes/{name}/")["facts"]["address"] or name for name in names]
    is_one_machine = len(set(addresses)) == 1
    return [
        name if address in addresses[:rank] or _resolves(name, is_one_machine) else address
        for rank, (name, address) in enumerate(zip(names, addresses, strict=True))
    ]


def _resolves(name: str, loopback_will_do: bool) -> bool:
    """Debian gives a machine's own name a loopback address, which is no use to its peers."""
    try:
        return not socket.gethostbyname(name).startswith("127.") or loopback_will_do
    except (OSError, UnicodeError):
        return False
