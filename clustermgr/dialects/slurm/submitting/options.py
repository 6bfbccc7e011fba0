"""The options that sbatch, srun and salloc share, and those of them that we cannot honour."""

from collections.abc import Callable

from clustermgr.core.errors import BadInput
from clustermgr.dialects.slurm.submitting.amounts import MEMORY_OPTIONS, Options

_HONOURED = """
    J,job-name= comment= A,account= p,partition= t,time= mem= mem-per-cpu= mem-per-gpu= tmp=
    N,nodes= n,ntasks= ntasks-per-node,tasks-per-node= ntasks-per-gpu= c,cpus-per-task= mincpus=
    cpus-per-gpu= G,gpus= gpus-per-node= gpus-per-task= gres= C,constraint= w,nodelist= x,exclude=
    exclusive? L,licenses= d,dependency= b,begin= nice? mail-type= mail-user= D,chdir,workdir=
    signal= H,hold Q,quiet v,verbose
"""
# Without these a job gives the same result, if perhaps at another time or speed.
_ONLY_IN_STEPS = "m,distribution= s,oversubscribe O,overcommit"
_NOT_HONOURED = """
    q,qos= wckey= priority= time-min= deadline= prefer= contiguous spread-job use-min-nodes
    switches= hint= threads-per-core= cores-per-socket= sockets-per-node= B,extra-node-info=
    ntasks-per-core= ntasks-per-socket= mem-bind= gpu-bind= gpu-freq= cpu-freq= gres-flags=
    S,core-spec= thread-spec= k,no-kill? kill-on-invalid-dep= network= profile= acctg-freq=
    propagate? power= delay-boot= mcs-label= wait-all-nodes= get-user-env? reservation=
    M,clusters,cluster= cluster-constraint= x11?
"""
_REFUSED = "bb= bbf= container= uid= gid= F,nodefile= gpus-per-socket= reboot batch="
SHARED = f"{_HONOURED} {_ONLY_IN_STEPS} {_NOT_HONOURED} {_REFUSED}"

Warn = Callable[[str], None]


def check(options: Options, warn: Warn, not_honoured: str, refused: str) -> None:
    """The last two are written as for a `Syntax`."""
    for name in _given(options, refused):
        raise BadInput(f"--{name} is not supported, and the job would differ without it.")
    for name in _given(options, not_honoured):
        warn(f"--{name} is not honoured.")


def check_job(options: Options, warn: Warn) -> None:
    check(options, warn, f"{_NOT_HONOURED} {_ONLY_IN_STEPS}", _REFUSED)


def check_step(options: Options, warn: Warn) -> None:
    check(options, warn, f"{_NOT_HONOURED} ntasks-per-gpu cpus-per-gpu", f"{_REFUSED} dependency")
    for name in MEMORY_OPTIONS:
        if options.get(name, "0") != "0":
            warn(f"--{name} is not honoured: a job's steps share its memory.")


def _given(options: Options, words: str) -> list[str]:
    spellings = (word.rstrip("=?").split(",") for word in words.split())
    return sorted({next(n for n in names if len(n) > 1) for names in spellings} & options.keys())
