"""A job's variables: its own and the ones below, never the agent's."""

from functools import lru_cache

from clustermgr.core.ids import job_id
from clustermgr.core.job_variables import (
    CONTAINER,
    DEADLINE,
    DEFAULTED,
    JOB_PIN,
    JOB_TOKEN,
    JOB_URL,
    PROCESSES_PER_NODE,
    THREAD_COUNTS,
)
from clustermgr.core.messages import Launch

DEFAULT_PATH = "/usr/local/bin:/usr/bin:/bin"
_NEVER_ITS_OWN = (DEADLINE, JOB_TOKEN, JOB_URL, JOB_PIN)


def environment(
    own: dict[str, str],
    launch: Launch,
    folder: str,
    scratch: bool,
    more_defaults: dict[str, str] | None = None,
) -> dict[str, str]:
    defaults = _thread_counts(launch.booked.cpus) | (more_defaults or {})
    if launch.peers:
        defaults[PROCESSES_PER_NODE] = str(len(launch.gpus) or 1)
    env = {"PATH": DEFAULT_PATH, **defaults, **own}
    for name in _NEVER_ITS_OWN:  # an older client passes on those of the job that it runs in
        env.pop(name, None)
    env[DEFAULTED] = " ".join([f"{name}={env[name]}" for name in defaults if name not in own])
    env["CLUSTERMGR_JOB_ID"] = job_id(launch.cluster, launch.index)
    env["CLUSTERMGR_PROCESS"] = str(launch.index)
    env["CLUSTERMGR_ATTEMPT"] = str(launch.attempt)
    env[CONTAINER] = launch.name
    env["PWD"] = env["_CONDOR_JOB_IWD"] = folder
    env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, launch.gpus))
    if launch.gpus:
        env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # NVML's order; CUDA's own puts the fastest first
    if scratch:
        env["_CONDOR_SCRATCH_DIR"] = folder
    if launch.peers:
        env |= _rendezvous(launch)
    return env


def at_home(env: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """Its account's login gives the PATH, and only the keeper looks up the folder."""
    left_out = {"PWD", "_CONDOR_JOB_IWD", *({"PATH"} - own.keys())}
    return {name: value for name, value in env.items() if name not in left_out}


@lru_cache(maxsize=64)
def _thread_counts(cpus: int) -> dict[str, str]:
    return dict.fromkeys(THREAD_COUNTS, str(cpus))


def _rendezvous(launch: Launch) -> dict[str, str]:
    rank, size = str(launch.rank), str(len(launch.peers))
    place = {
        "NNODES": size,
        "NODE_RANK": rank,
        "MASTER_ADDR": launch.peers[0],
        "MASTER_PORT": str(launch.port),
    }
    return {
        **place,
        **{f"PET_{name}": value for name, value in place.items()},  # torchrun's own options
        "RANK": rank,  # for init_process_group with one process per node
        "WORLD_SIZE": size,
        "_CONDOR_PROCNO": rank,
        "_CONDOR_NPROCS": size,
        "CLUSTERMGR_PEERS": ",".join(launch.peers),
    }
