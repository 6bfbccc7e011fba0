"""The variables that a node sets for a job, which the client must know of too."""

from collections.abc import Collection, Mapping

CONTAINER, NODE = "CLUSTERMGR_CONTAINER_ID", "CLUSTERMGR_NODE"
# Lists as NAME=VALUE the variables that the job could have set, but left to us.
DEFAULTED = "CLUSTERMGR_DEFAULTS"
DEADLINE = "CLUSTERMGR_DEADLINE"  # when its time limit ends it, in seconds since 1970
# With these a job calls clustermgr as its owner.
JOB_TOKEN, JOB_URL, JOB_PIN = "CLUSTERMGR_JOB_TOKEN", "CLUSTERMGR_JOB_URL", "CLUSTERMGR_JOB_PIN"
THREAD_COUNTS = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("NUMBA_NUM_THREADS", "JULIA_NUM_THREADS", "RAYON_NUM_THREADS", "GOMAXPROCS"),
    "PYTHON_CPU_COUNT",
)
PROCESSES_PER_NODE = "PET_NPROC_PER_NODE"
VISIBLE_DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# They name a folder of the submitter's machine, which a node may well lack.
TEMPORARY_FOLDERS = ("TMPDIR", "TMP", "TEMP", "TEMPDIR", "XDG_RUNTIME_DIR")

# These are the node's to set, whatever the job says.
_IDENTITY = (
    *("CLUSTERMGR_JOB_ID", "CLUSTERMGR_PROCESS", "CLUSTERMGR_ATTEMPT", CONTAINER, DEFAULTED),
    *(NODE, DEADLINE, JOB_TOKEN, JOB_URL, JOB_PIN, "_CONDOR_JOB_IWD", "_CONDOR_SCRATCH_DIR"),
)
_DEVICE_ORDER = "CUDA_DEVICE_ORDER"
RENDEZVOUS = (
    *("NNODES", "NODE_RANK", "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"),
    *("PET_NNODES", "PET_NODE_RANK", "PET_MASTER_ADDR", "PET_MASTER_PORT"),
    *("_CONDOR_PROCNO", "_CONDOR_NPROCS", "CLUSTERMGR_PEERS"),
)


def inherited(environ: Mapping[str, str]) -> dict[str, str]:
    """A caller's variables, less those that were set for the job that it runs in, if any."""
    if CONTAINER not in environ:
        return dict(environ)
    ours = {*_IDENTITY, *VISIBLE_DEVICES, *(f"APPTAINERENV_{name}" for name in VISIBLE_DEVICES)}
    if environ.get("CUDA_VISIBLE_DEVICES"):
        ours.add(_DEVICE_ORDER)
    if "CLUSTERMGR_PEERS" in environ:
        ours.update(RENDEZVOUS)
    if DEFAULTED not in environ:  # a 1.0 agent does not say which it set
        ours.update(THREAD_COUNTS, [PROCESSES_PER_NODE])
    for name, _, value in (entry.partition("=") for entry in environ.get(DEFAULTED, "").split()):
        if environ.get(name) == value:  # one that the job has changed since is the job's
            ours.add(name)
    return {name: value for name, value in environ.items() if name not in ours}


def overridden(names: Collection[str], *, nodes: int, gpus: bool) -> list[str]:
    """A warning for each of a job's variables that its node will replace."""
    gpus_shown = "the GPUs that it is given" if gpus else "no GPU, as it asks for none"
    reasons = dict.fromkeys(_IDENTITY, "it describes the job")
    cuda, *amd = VISIBLE_DEVICES
    reasons[cuda] = f"a job sees {gpus_shown}"
    reasons |= dict.fromkeys(amd, f"where the GPUs are AMD's, a job sees {gpus_shown}")
    if gpus:
        reasons[_DEVICE_ORDER] = "it must number the GPUs as the node does"
    if nodes > 1:
        reasons |= dict.fromkeys(RENDEZVOUS, "it lets the job's copies find each other")
    return [
        f"{name} will be replaced on the node: {reason}."
        for name, reason in reasons.items()
        if name in names
    ]
