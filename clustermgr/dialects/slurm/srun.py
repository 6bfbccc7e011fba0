"""srun: tasks in the job that the caller is in, or else in a new one."""

import asyncio
import gc
import os
import re
import sys
from functools import cache, partial
from typing import TYPE_CHECKING

from clustermgr.client.connection import Connection
from clustermgr.client.inside import console
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.frames import Open
from clustermgr.dialects.slurm import commands, times
from clustermgr.dialects.slurm.arguments import Syntax
from clustermgr.dialects.slurm.steps import allocation, layout, signals
from clustermgr.dialects.slurm.steps.allocation import Allocation
from clustermgr.dialects.slurm.steps.launch import Launch, Step, left_behind, portable
from clustermgr.dialects.slurm.steps.running import Limits, Member, Running
from clustermgr.dialects.slurm.steps.slots import Slots
from clustermgr.dialects.slurm.steps.streams import Files, Streams
from clustermgr.dialects.slurm.steps.tasks import LocalTask, Task
from clustermgr.dialects.slurm.submitting import amounts, batch_step, directives, variables
from clustermgr.dialects.slurm.submitting import options as known
from clustermgr.dialects.slurm.submitting.amounts import Options

if TYPE_CHECKING:
    from clustermgr.dialects.slurm.steps.holding import Held

_NOT_HONOURED = """
    cpu-bind,cpu_bind= accel-bind= resv-ports? T,threads= slurmd-debug= compress? msg-timeout=
    X,disable-status quit-on-interrupt
"""
_REFUSED = """
    multi-prog bcast? prolog= epilog= task-prolog= task-epilog= het-group= Z,no-allocate test-only
"""
SYNTAX = Syntax(
    "srun",
    f"""{known.SHARED} {_NOT_HONOURED} {_REFUSED} jobid= l,label o,output= e,error= i,input=
    open-mode= u,unbuffered pty export= E,preserve-env K,kill-on-bad-exit? W,wait= exact overlap
    r,relative= mpi= I,immediate?""",
)
_FROM_VARIABLES = {
    "SLURM_KILL_BAD_EXIT": "kill-on-bad-exit",
    "SLURM_LABELIO": "label",
    "SLURM_UNBUFFEREDIO": "unbuffered",
    "SLURM_OVERLAP": "overlap",
    "SLURM_OVERCOMMIT": "overcommit",
    "SLURM_MPI_TYPE": "mpi",
    "SRUN_EXPORT_ENV": "export",
}
# Outside a job, these are the new job's and not the step's.
_OF_THE_JOB = {"nodes", "nodelist", "exclude", "time", "ntasks", "ntasks-per-node"}
_OF_THE_JOB.update(amounts.GPU_OPTIONS)

warn = partial(commands.warn, "srun")
_connection = cache(Connection.configured)


def main(arguments: list[str]) -> int:
    gc.enable()
    flags, command = SYNTAX.read(arguments)
    if flags.get("mpi") == "list":
        print("MPI plugin types are...\n\tnone")
        return 0
    if not command:
        raise commands.Failure("srun: fatal: No command given to execute.", 1)
    set_ones = {option: os.environ.get(name, "") for name, option in _FROM_VARIABLES.items()}
    options = directives.merged({n: v for n, v in set_ones.items() if v not in ("", "0")}, flags)
    _check(options, command)
    console.carry_bytes()
    job = allocation.from_environment()
    named = options.get("jobid") or os.environ.get("SLURM_JOB_ID")
    if job and named == job.slurm_id:
        return _in_job(job, options, command, dict(os.environ))
    if named:
        job = allocation.named(_connection(), named)
        return _in_job(job, options, command, variables.callers() | job.variables)
    return _in_new_job(options, command)


def _check(options: dict[str, str], command: list[str]) -> None:
    if ":" in command:
        raise BadInput("heterogeneous jobs are not supported.")
    if options.get("mpi", "none") != "none":
        raise BadInput(f"--mpi={options['mpi']} is not supported: there is no PMI. Use mpirun.")
    if re.fullmatch("(q|quiet|no|none|,)+", options.get("cpu-bind", "")):  # which asks for nothing
        del options["cpu-bind"]
    known.check(options, warn, _NOT_HONOURED, _REFUSED)
    if "pty" in options and not os.isatty(console.STDIN):
        warn("Not using a pseudo-terminal, disregarding --pty option")
        del options["pty"]


def _in_job(job: Allocation, options: Options, command: list[str], env: dict[str, str]) -> int:
    known.check_step(options, warn)
    return asyncio.run(_prepare(job, options, command, env).run())


def _in_new_job(options: Options, command: list[str]) -> int:
    from clustermgr.dialects.slurm.steps import holding  # late: a step in a job does without it

    named = {"job-name": os.path.basename(command[0])}
    options = directives.merged(named, variables.options_from("SLURM_"), dict(options))
    of_job = {
        name: value for name, value in options.items() if name not in ("distribution", "export")
    }
    with holding.allocated("srun", of_job, command) as held:
        of_step = {name: value for name, value in options.items() if name not in _OF_THE_JOB}
        running = _prepare(held.job, of_step, command, variables.callers() | held.variables)
        return asyncio.run(_run_and_release(running, held))


async def _run_and_release(running: Running, held: "Held") -> int:
    async with held.kept():
        try:
            status = await running.run()
        except Refused as error:  # as when the job has ended
            commands.complain("srun", error)
            status = 1
        await held.release(status)
    if status and (mishap := held.mishap()):
        commands.complain("srun", f"job {held.job.slurm_id}: {mishap}")
    return status


def _prepare(job: Allocation, options: Options, command: list[str], env: dict[str, str]) -> Running:
    """Wait for room among the job's other steps."""
    plan = layout.work_out(
        options, job, env, cache(lambda: allocation.node_names(_connection(), job.job))
    )
    limits = Limits(
        options.get("kill-on-bad-exit", "0") != "0",
        None if options.get("wait", "0") == "0" else amounts.count(options, "wait"),
        times.parse_limit(options["time"]) if "time" in options else None,
    )
    folder = os.path.abspath(options.get("chdir", "."))
    steps_file = env.pop(batch_step.STEPS_FILE, None)  # a task's own sruns wait for nothing
    slots = Slots(steps_file, job, overlaps=bool({"overlap", "oversubscribe"} & options.keys()))
    wanted = variables.exported(env, options.get("export", "ALL"))
    seats = slots.take(plan, partial(_on_wait, job, options))
    number, dropped = slots.next_step(), left_behind(env, wanted, steps_file)
    step = Step(job, number, plan, seats, folder, wanted, dropped)
    signals.block()
    files, members = Files(options, folder, plan.size), []
    for launch in step.launches(command, options):
        streams = files.of(launch)
        task = _task(step, launch, streams, with_terminal="pty" in options and not launch.number)
        members.append(Member(launch.number, job.hosts[launch.rank], task, streams))
    return Running(f"{job.slurm_id}.{number}", members, limits, in_job=job.here is not None)


def _on_wait(job: Allocation, options: Options) -> None:
    if "immediate" in options:
        raise Refused(f"Unable to create step for job {job.slurm_id}: Requested nodes are busy")
    if "quiet" not in options:
        text = "step creation temporarily disabled, retrying (Requested nodes are busy)"
        print(f"srun: Job {job.slurm_id} {text}", file=sys.stderr)


def _task(step: Step, launch: Launch, streams: Streams, *, with_terminal: bool) -> Task:
    job = step.job
    if launch.rank == job.here and not with_terminal:
        is_alone = step.layout.size == 1
        return LocalTask(launch.command, {**step.env, **launch.env}, streams, is_alone=is_alone)
    # Late: a step on its own node needs no server.
    from clustermgr.client.inside.opening import Place
    from clustermgr.dialects.slurm.steps.remote import LastingTask, RemoteTask

    place = Place(_connection(), job.job, launch.rank)
    request = Open(command=launch.command, env=portable(step.env) | launch.env)
    if with_terminal:
        request.window = console.window()
    if with_terminal or job.here is None:
        return RemoteTask(place, request, streams)
    return LastingTask(place, request, streams, lambda text: warn(f"task {launch.number}: {text}"))
