"""The variables that give options, those that a job gets, and --export."""

import getpass
import os
import re
import shlex
import socket
from collections.abc import Iterable, Mapping
from itertools import groupby

from clustermgr.core.errors import BadInput
from clustermgr.core.job_variables import inherited
from clustermgr.core.specs import Submission
from clustermgr.dialects.slurm.submitting import amounts
from clustermgr.dialects.slurm.submitting.amounts import Amounts, Options

_OPTIONS = """
    account partition job-name constraint exclusive export gres gpus gpus-per-node gpus-per-task
    cpus-per-gpu mem-per-cpu mem-per-gpu output error input open-mode requeue no-requeue signal
    qos reservation clusters wckey container
""".split()  # noqa: SIM905
_OTHERWISE_NAMED = {"TIMELIMIT": "time", "MEM_PER_NODE": "mem"}
# SLURM_TIME_FORMAT, or a user's own SLURM_SCRIPTS, is not among these.
_OF_A_JOB = re.compile(
    r"SLURMD_|SLURM_(JOB|ARRAY|STEP|NTASKS|NPROCS|NNODES|NODE|CPUS|GPUS|SHARDS|MEM|TASK|PROCID"
    r"|LOCALID|GTIDS|RESTART|EXPORT|SUBMIT|LAUNCH|SRUN)"
)
_ALWAYS_EXPORTED = ("HOME", "USER", "LOGNAME", "SHELL", "LANG")
_NODES_PATH = "/usr/local/bin:/usr/bin:/bin"


def _suffix(option: str) -> str:
    return option.upper().replace("-", "_")


def options_from(prefix: str, **more: str) -> dict[str, str]:
    """What variables such as SBATCH_PARTITION say. `more` has further options, by suffix."""
    named = {_suffix(option): option for option in _OPTIONS} | _OTHERWISE_NAMED | more
    return {
        option: value
        for suffix, option in named.items()
        if (value := os.environ.get(prefix + suffix))
    }


def callers() -> dict[str, str]:
    """The caller's environment, less what describes the Slurm job that it is in, if any."""
    is_in_a_job = "SLURM_JOB_ID" in os.environ
    return {n: v for n, v in os.environ.items() if not (is_in_a_job and _OF_A_JOB.match(n))}


def per_node(numbers: Iterable[int]) -> str:
    """As in 2(x3),1."""
    runs = ((number, len(list(alike))) for number, alike in groupby(numbers))
    return ",".join(f"{number}(x{times})" if times > 1 else str(number) for number, times in runs)


def prefixed(values: Mapping[str, object]) -> dict[str, str]:
    return {f"SLURM_{name}": str(value) for name, value in values.items() if value is not None}


def of_job(
    options: Options, submission: Submission, wanted: Amounts, submit_folder: str
) -> dict[str, str]:
    """Those that are known at submit."""
    tasks = wanted.tasks if amounts.counts_tasks(options) else None
    values: dict[str, object] = {
        "JOB_NAME": submission.name,
        "JOB_USER": getpass.getuser(),
        "JOB_PARTITION": submission.queue or submission.label or "default",
        "JOB_ACCOUNT": options.get("account"),
        "JOB_DEPENDENCY": options.get("dependency") or None,
        "CLUSTER_NAME": "clustermgr",
        "SUBMIT_DIR": submit_folder,
        "SUBMIT_HOST": socket.gethostname(),
        **dict.fromkeys(("JOB_NUM_NODES", "NNODES"), wanted.nodes),
        **dict.fromkeys(("NTASKS", "NPROCS"), tasks),
        "TASKS_PER_NODE": per_node(amounts.spread(wanted.tasks, wanted.nodes)),
        "CPUS_ON_NODE": wanted.cpus,
        "JOB_CPUS_PER_NODE": per_node([wanted.cpus] * wanted.nodes),
        "GPUS_ON_NODE": wanted.gpus or None,
        "SHARDS_ON_NODE": wanted.shards or None,
    }
    as_given = ("ntasks-per-node", "ntasks-per-gpu", "cpus-per-task", "cpus-per-gpu", "gpus")
    for option in (*as_given, "gpus-per-node", "gpus-per-task"):
        values[_suffix(option)] = options.get(option)
    memory = amounts.last_of(options, *amounts.MEMORY_OPTIONS)
    if memory == "mem":
        values["MEM_PER_NODE"] = wanted.memory_mib
    elif memory:
        values[_suffix(memory)] = amounts.size_mib(options, memory)
    return prefixed(values)


def exported(env: Mapping[str, str], text: str) -> dict[str, str]:
    """What --export makes of an environment."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.commenters, lexer.escape = ",", True, "", ""
    try:
        words = list(lexer)
    except ValueError:
        raise BadInput(f"--export={text} has a quote that is not closed.") from None
    if "ALL" not in map(str.upper, words):
        the_nodes = env.keys() - inherited(env).keys()
        named, ours = {*_ALWAYS_EXPORTED, *the_nodes, *words}, ("SLURM", "CLUSTERMGR_")
        env = {"PATH": _NODES_PATH} | {
            n: v for n, v in env.items() if n in named or n.startswith(ours)
        }
    given = (word.partition("=") for word in words)
    return {**env, **{name: value for name, has_value, value in given if has_value}}
