"""Each task's command and variables. Some are known only on its node, so bash starts it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from clustermgr.core import job_variables, processes
from clustermgr.core.job_variables import THREAD_COUNTS, VISIBLE_DEVICES
from clustermgr.dialects.slurm import hostlists
from clustermgr.dialects.slurm.steps.allocation import Allocation
from clustermgr.dialects.slurm.steps.layout import Layout
from clustermgr.dialects.slurm.steps.slots import Seat
from clustermgr.dialects.slurm.submitting import batch_step, patterns, variables
from clustermgr.dialects.slurm.submitting.amounts import Options

# A node sets thread counts for all of the job's CPUs, unless the job has chosen its own.
_THREADS = """\
for srun_name in {names}; do
    [[ " $CLUSTERMGR_DEFAULTS " != *" $srun_name=${{!srun_name}} "* ]] || export $srun_name={count}
done"""
_GPUS = """\
for srun_name in {names}; do
    IFS=, read -ra srun_gpus <<< "${{!srun_name}}"
    [ -z "${{!srun_name}}" ] || export $srun_name="{chosen}"
done"""
# As in Slurm: the folder is searched after PATH, and the status of a failure is its errno.
_EXECUTE = """\
export SLURMD_NODENAME=$CLUSTERMGR_NODE SLURM_TASK_PID=$$
[ -z "$CUDA_VISIBLE_DEVICES" ] || export SLURM_STEP_GPUS=$CUDA_VISIBLE_DEVICES
type -P -- "$1" >/dev/null || [ ! -f "$1" ] || [[ $1 = */* ]] || set -- "./$1" "${@:2}"
shopt -s execfail
exec -- "$@"
exit $(($? == 127 ? 2 : 13))"""


class Launch(NamedTuple):
    number: int
    rank: int  # of its node in the job
    command: list[str]
    env: dict[str, str]  # on top of the step's
    fields: dict[str, str]  # for the names of its files


class Step(NamedTuple):
    job: Allocation
    number: int
    layout: Layout
    seats: list[Seat]
    folder: str
    env: Mapping[str, str]
    dropped: list[str]  # variables that a node has for the job, and that tasks must not get

    def launches(self, command: list[str], options: Options) -> Iterator[Launch]:
        shared = self._variables(options)
        for node, seat in enumerate(self.seats):
            for place, number in enumerate(seat.share.tasks):
                own = {"PROCID": number, "LOCALID": place, "NODEID": node}
                env = shared | variables.prefixed(own)
                env["SLURM_GTIDS"] = ",".join(map(str, seat.share.tasks))
                each = self.layout.gpus_per_task
                gpus = seat.gpus[place * each : (place + 1) * each] if each else seat.gpus
                words = [*batch_step.BASH, "\n".join(self._prelude(gpus)), "srun", *command]
                yield Launch(number, seat.rank, words, env, self._file_fields(number, node))

    def _variables(self, options: Options) -> dict[str, str]:
        hosts = [self.job.hosts[seat.rank] for seat in self.seats]
        counts = variables.per_node(len(seat.share.tasks) for seat in self.seats)
        values: dict[str, object] = {
            **dict.fromkeys(("STEP_ID", "STEPID"), self.number),
            "STEP_NODELIST": hostlists.compress(hosts),
            "STEP_NUM_NODES": len(hosts),
            "STEP_NUM_TASKS": self.layout.size,
            "STEP_TASKS_PER_NODE": counts,
            # Programs take these for somewhere to meet, and nothing of ours listens there.
            **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), hosts[0]),
            "CPUS_PER_TASK": options.get("cpus-per-task"),
            "NTASKS_PER_NODE": options.get("ntasks-per-node"),
        }
        if "preserve-env" not in options:
            values |= {"NNODES": len(hosts), "TASKS_PER_NODE": counts}
            values |= dict.fromkeys(("NTASKS", "NPROCS"), self.layout.size)
        return variables.prefixed(values)

    def _prelude(self, gpus: list[int]) -> Iterator[str]:
        yield batch_step.FORGET_THE_SCRIPT
        yield f"unset -v -- {shlex.join(self.dropped)} 2>/dev/null"
        yield f"cd -- {shlex.quote(self.folder)} || exit"
        yield _THREADS.format(names=" ".join(THREAD_COUNTS), count=self.layout.threads)
        if gpus:
            chosen = ",".join(f"${{srun_gpus[{place}]}}" for place in gpus)
            # ROCR's list chooses the devices that the other two then number.
            yield _GPUS.format(names=" ".join(VISIBLE_DEVICES[:2]), chosen=chosen)
        yield _EXECUTE

    def _file_fields(self, number: int, node: int) -> dict[str, str]:
        job, env = self.job, self.env
        return {
            "j": job.slurm_id,
            "J": f"{job.slurm_id}.{self.number}",
            "A": env.get("SLURM_ARRAY_JOB_ID", job.slurm_id),
            "a": env.get("SLURM_ARRAY_TASK_ID", patterns.NO_TASK),
            "s": str(self.number),
            "t": str(number),
            "n": str(node),
            "N": job.hosts[self.seats[node].rank],
            "u": env.get("SLURM_JOB_USER", ""),
            "x": env.get("SLURM_JOB_NAME", ""),
        }


def portable(env: Mapping[str, str]) -> dict[str, str]:
    """Less what each node sets for itself, and what is not UTF-8."""
    as_in_a_job = {job_variables.CONTAINER: "", job_variables.DEFAULTED: "", **env}
    own = job_variables.inherited(as_in_a_job)
    return {n: v for n, v in own.items() if not re.search("[\udc80-\udcff]", n + v)}


def left_behind(
    env: Mapping[str, str], wanted: Mapping[str, str], steps_file: str | None
) -> list[str]:
    """Other nodes have the job's variables as submitted, even those that were unset since."""
    names = {*batch_step.ONE_COPY_PER_NODE, *portable(env)}
    if script := re.match(r"/proc/(\d+)/", steps_file or ""):
        first = (
            os.fsdecode(entry).partition("=") for entry in processes.environment(int(script[1]))
        )
        names |= portable({name: value for name, _, value in first}).keys()
    return sorted(name for name in names - wanted.keys() if name.isidentifier())
