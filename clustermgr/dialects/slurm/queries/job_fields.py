"""What `squeue` can print of a job. `scontrol` and `sacct` build on these."""

import os
import re
import time
from collections.abc import Callable
from operator import attrgetter

from clustermgr.core.placeholders import fill
from clustermgr.dialects.slurm import stored, times
from clustermgr.dialects.slurm.queries.layouts import (
    NULL,
    Field,
    always,
    by_letter_and_name,
    memory,
)
from clustermgr.dialects.slurm.records import SHORT_STATES, Group, Job, printable

QOS, CLUSTER = "normal", "clustermgr"
NO_TASK = 4294967294  # Slurm's array index for what has none
_SHOWS_ITS_REASON = ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
_WORDS_BEFORE_A_SCRIPT = 4  # of the command that `sbatch` stores
_PATTERN = re.compile("%([0-9]{0,2})([AaJjNux%])")


def attribute(name: str, missing: str = NULL) -> Callable[[Job], str]:
    return lambda job: job.of.attribute(name) or missing


def tres(group: Group, unit: str = "") -> dict[str, object]:
    """Slurm's "trackable resources", over all of a job's nodes."""
    cpus, gpus = group.cpus * group.nodes, group.gpus * group.nodes
    amounts = {"cpu": cpus, "mem": memory(group.memory_mib * group.nodes, unit)}
    return amounts | {"node": group.nodes, "billing": cpus} | ({"gres/gpu": gpus} if gpus else {})


def pairs(amounts: dict[str, object]) -> str:
    return ",".join(f"{name}={amount}" for name, amount in amounts.items())


def folder(job: Job) -> str:
    return _filled(job, job.of.given("folder") or "")


def _filled(job: Job, text: str) -> str:
    index, task = (NO_TASK, NO_TASK) if job.alike else (job.index, job.array_index)
    values = {
        stored.TASK: str(task),
        stored.ID_SUFFIX: "" if job.alike else stored.id_suffix(index),
    }
    return printable(fill(text, cluster=job.of.cluster, index=index, values=values))


def _command(job: Job) -> str:
    words = job.of.given("command") or []
    if job.of.application_type == stored.APPLICATION_TYPE and "BATCH" in "".join(words[3:4]):
        words = words[_WORDS_BEFORE_A_SCRIPT:]
        words = words if os.path.isabs(words[0]) else []
    return _filled(job, " ".join(words)) or NULL


def _stream(name: str, kept_as: str = "") -> Callable[[Job], str]:
    def path(job: Job) -> str:
        text = _filled(job, job.of.given(name) or "") or _named(job, job.of.attribute(kept_as))
        return os.path.join(folder(job), text) if text else os.devnull if job.of.spec else NULL

    return path


def _named(job: Job, pattern: str) -> str:
    has_task = job.of.is_array and not job.alike
    numbers = {"A": job.of.cluster, "a": job.array_index if has_task else NO_TASK}
    numbers |= dict.fromkeys("Jj", job.number)
    texts = {"N": (job.nodes or ["%N"])[0], "u": job.of.owner, "x": job.of.name, "%": "%"}
    return _PATTERN.sub(
        lambda match: texts.get(match[2]) or str(numbers[match[2]]).zfill(int(match[1] or 0)),
        pattern,
    )


def _limit(job: Job, used: int = 0) -> str:
    limit = job.of.time_limit_seconds
    return times.short(max(limit - used, 0)) if limit else "UNLIMITED"


def _gpus(job: Job) -> str:
    model = [printable(job.of.gpu_model)] if job.of.gpu_model else []
    return ":".join(["gres:gpu", *model, str(job.of.gpus)]) if job.of.gpus else "N/A"


def _licences(job: Job) -> str:
    return ",".join(f"{name}:{n}" for name, n in (job.of.given("uses") or {}).items()) or NULL


def _place(job: Job) -> str:
    return f"({job.reason})" if job.state in _SHOWS_ITS_REASON else job.node_list


def _waited(job: Job) -> int:
    return int(job.started_at or job.ended_at or time.time()) - job.of.submitted_at


_owner, _nodes = attrgetter("of.owner"), attrgetter("of.nodes")
# The letter for -o, if it has one, and its names for -O. The order is that of %all.
_FIELDS = {
    "a account": Field("ACCOUNT", attribute(stored.ACCOUNT), "specs"),
    "b tres-per-node gres": Field("TRES_PER_NODE", _gpus),
    "c mincpus": Field("MIN_CPUS", attrgetter("of.cpus")),
    "d mintmpdisk": Field("MIN_TMP_DISK", always(0)),
    "e endtime": Field("END_TIME", lambda job: times.moment(job.end, "N/A"), "attempts"),
    "f feature": Field("FEATURES", always(NULL)),
    "g groupname": Field("GROUP", _owner),
    "h oversubscribe": Field("OVER_SUBSCRIBE", always("OK")),
    "i jobarrayid": Field("JOBID", attrgetter("id")),
    "j name": Field("NAME", attrgetter("of.name")),
    "k comment": Field("COMMENT", attribute(stored.COMMENT), "specs"),
    "l timelimit": Field("TIME_LIMIT", _limit),
    "m minmemory": Field("MIN_MEMORY", lambda job: memory(job.of.memory_mib)),
    "n reqnodes": Field("REQ_NODES", lambda job: job.of.given("host") or "", "specs"),
    "o command": Field("COMMAND", _command, "specs"),
    "p priority": Field("PRIORITY", lambda job: f"{job.priority / (2**32 - 1):.14f}"),
    "q qos": Field("QOS", always(QOS)),
    "r reason": Field("REASON", attrgetter("reason")),
    "s": Field("", always("")),
    "t statecompact": Field("ST", lambda job: SHORT_STATES[job.live_state]),
    "u username": Field("USER", _owner),
    "v reservation": Field("RESERVATION", always(NULL)),
    "w wckey": Field("WCKEY", always(NULL)),
    "x": Field("EXC_NODES", always("")),
    "y nice": Field("NICE", lambda job: -job.of.priority),
    "z sct": Field("S:C:T", always("*:*:*")),
    "A jobid": Field("JOBID", attrgetter("number")),
    "B batchhost": Field("EXEC_HOST", lambda job: (job.nodes or ["n/a"])[0], "attempts"),
    "C numcpus": Field("CPUS", attrgetter("all_cpus")),
    "D numnodes": Field("NODES", _nodes),
    "E dependency": Field("DEPENDENCY", lambda job: job.of.dependency or NULL),
    "F arrayjobid": Field("ARRAY_JOB_ID", attrgetter("of.cluster")),
    "G groupid": Field("GROUP", always("N/A")),
    "H sockets": Field("SOCKETS_PER_NODE", always("*")),
    "I cores": Field("CORES_PER_SOCKET", always("*")),
    "J threads": Field("THREADS_PER_CORE", always("*")),
    "K arraytaskid": Field("ARRAY_TASK_ID", lambda job: job.tasks if job.of.is_array else "N/A"),
    "L timeleft": Field("TIME_LEFT", lambda job: _limit(job, job.run_seconds)),
    "M timeused": Field("TIME", lambda job: times.short(job.run_seconds)),
    "N nodelist": Field("NODELIST", attrgetter("node_list"), "attempts"),
    "O contiguous": Field("CONTIGUOUS", always(0)),
    "P partition": Field("PARTITION", attrgetter("of.partition")),
    "Q prioritylong": Field("PRIORITY", attrgetter("priority")),
    "R reasonlist": Field("NODELIST(REASON)", _place, "attempts"),
    "S starttime": Field("START_TIME", lambda job: times.moment(job.start, "N/A"), "attempts"),
    "T state": Field("STATE", attrgetter("live_state")),
    "U userid": Field("UID", always("N/A")),
    "V submittime": Field("SUBMIT_TIME", lambda job: times.moment(job.of.submitted_at)),
    "W licenses": Field("LICENSES", _licences, "specs"),
    "X corespec": Field("CORE_SPEC", always("N/A")),
    "Y schednodes": Field("SCHEDNODES", always(NULL)),
    "Z workdir": Field("WORK_DIR", lambda job: folder(job) or NULL, "specs"),
    "batchflag": Field("BATCH_FLAG", always(1)),
    "cluster": Field("CLUSTER", always(CLUSTER)),
    "cpus-per-task": Field("CPUS_PER_TASK", attribute(stored.CPUS_PER_TASK, "1"), "specs"),
    "eligibletime": Field("ELIGIBLE_TIME", lambda job: times.moment(job.eligible, "N/A")),
    "exit_code": Field("EXIT_CODE", lambda job: job.exit[0] << 8 | job.exit[1]),
    "maxcpus": Field("MAX_CPUS", attrgetter("all_cpus")),
    "maxnodes": Field("MAX_NODES", _nodes),
    "numtasks": Field("TASKS", attrgetter("of.tasks"), "specs"),
    "pendingtime": Field("PENDING_TIME", _waited, "attempts"),
    "requeue": Field("REQUEUE", lambda job: int(job.of.requeue)),
    "restartcnt": Field("RESTART_COUNT", attrgetter("restarts")),
    "stderr": Field("STDERR", _stream("stderr", stored.ERROR), "specs"),
    "stdin": Field("STDIN", _stream("stdin"), "specs"),
    "stdout": Field("STDOUT", _stream("stdout", stored.OUTPUT), "specs"),
    "tres-alloc tres": Field("TRES_ALLOC", lambda job: pairs(tres(job.of))),
    "tres-per-job": Field("TRES_PER_JOB", always("N/A")),
    "tres-per-task": Field("TRES_PER_TASK", always("N/A")),
}
BY_LETTER, BY_NAME = by_letter_and_name(_FIELDS)
