import os
import re
import shutil
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from clustermgr.cli.completion import complete_label, complete_node, complete_queue
from clustermgr.cli.options import ASSIGNMENT, COUNT, NUMBER, SIZE, WHOLE_SECONDS
from clustermgr.cli.output import notice, progress_bar, say
from clustermgr.cli.selection import CLUSTER_IDS
from clustermgr.cli.sweeps import Sweep, mentions, plan_sweep, template
from clustermgr.cli.waiting import watch
from clustermgr.client.client import Client
from clustermgr.client.variables import sendable
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal
from clustermgr.core.sharing import origin_of
from clustermgr.core.specs import Input, Submission, Transfer
from clustermgr.core.units import plural

_INTERPRETERS = r"python[0-9.]*|bash|sh|Rscript|julia|perl|ruby|node"


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """In `run ./train --memory 8G`, the option goes to the job, which few people mean."""
        is_marked = "--" in args
        rest = super().parse_args(ctx, args)
        if not is_marked and not ctx.resilient_parsing:
            own = {flag for param in self.params for flag in param.opts if flag.startswith("--")}
            flags = (word.partition("=")[0] for word in ctx.params["command"])
            if late := next((flag for flag in flags if flag in own), None):
                notice(
                    f"Warning: {late} comes after the command, so it goes to the command. "
                    "Put clustermgr's options first, then --, then the command.",
                    "yellow",
                )
        return rest


@click.command(
    cls=_RunCommand,
    context_settings={"allow_interspersed_args": False},
    options_metavar="[OPTIONS] --",
)
@click.option("--array", type=COUNT, help="Run N jobs; {index} counts from 0.")
@click.option(
    "--each",
    type=ASSIGNMENT,
    multiple=True,
    metavar="NAME=A,B",
    help="Run a job per value, as {NAME}. Several are crossed.",
)
@click.option(
    "--each-line",
    type=click.Path(allow_dash=True),
    metavar="FILE",
    help="Run a job per line, as {line}. - reads stdin.",
)
@click.option("--max-running", type=COUNT, help="Run at most N jobs at a time.")
@click.option("--cpus", type=COUNT, help="CPUs for each job. The default is 1.")
@click.option("--memory", "memory_mib", type=SIZE, help="Memory for each job, such as 4G.")
@click.option("--gpus", type=NUMBER, help="GPUs for each job.")
@click.option("--gpu-memory", "gpu_memory_mib", type=SIZE, help="The least that a GPU must have.")
@click.option("--nodes", type=COUNT, help="Start N copies of each job together.")
@click.option(
    "--time",
    "time_limit_seconds",
    type=WHOLE_SECONDS,
    help="Stop a job after this long, such as 2h.",
)
@click.option(
    "--grace",
    "grace_seconds",
    type=WHOLE_SECONDS,
    help="Time from SIGTERM to SIGKILL. The default is 10s.",
)
@click.option(
    "--queue", metavar="QUEUE", shell_complete=complete_queue, help="The queue to wait in."
)
@click.option(
    "--label", metavar="LABEL", shell_complete=complete_label, help="Run on nodes with this label."
)
@click.option(
    "--on", "host", metavar="HOST", shell_complete=complete_node, help="Run on this node."
)
@click.option("--priority", type=int, metavar="N", help="Higher goes first in its queue.")
@click.option("--name", metavar="TEXT", help="What listings call it.")
@click.option("--env", type=ASSIGNMENT, multiple=True, help="Set a variable for the jobs.")
@click.option("--image", metavar="IMAGE", help="Run inside this image, through Apptainer.")
@click.option(
    "--send",
    type=click.Path(),
    multiple=True,
    help="Copy this to a scratch folder, run there and bring new files back.",
)
@click.option("--output", "stdout", type=click.Path(), help="Also write stdout to this file.")
@click.option(
    "--retries",
    type=NUMBER,
    help="Run a job that fails up to N more times.",
)
@click.option("--no-requeue", is_flag=True, help="Do not start again if the node is lost.")
@click.option(
    "--after", type=CLUSTER_IDS, multiple=True, help="Start when this job cluster has succeeded."
)
@click.option(
    "--after-any",
    type=CLUSTER_IDS,
    multiple=True,
    help="Start when this job cluster has ended in any way.",
)
@click.option("--hold", is_flag=True, help="Submit held, until `clustermgr release`.")
@click.option("--terse", is_flag=True, help="Print only the job cluster's id.")
@click.option("--wait", is_flag=True, help="Wait, and show the output or the progress.")
@click.argument("command", nargs=-1, required=True)
def run(
    command: tuple[str, ...],
    array: int | None,
    each: tuple[tuple[str, str], ...],
    each_line: str | None,
    env: tuple[tuple[str, str], ...],
    send: tuple[str, ...],
    stdout: str | None,
    no_requeue: bool,
    after: tuple[list[int], ...],
    after_any: tuple[list[int], ...],
    terse: bool,
    wait: bool,
    **spec_fields: Any,
) -> None:
    """Run a command as one job, or as many.

    Jobs start in this folder, with this environment and no shell. In the command, --output and
    --env, {index}, {line} and each --each name are filled in for every job.

    \b
    Examples:
      clustermgr run --wait -- hostname
      clustermgr run --cpus 4 --memory 8G --time 2h -- python train.py
      clustermgr run --each lr=0.1,0.01 --each seed=1,2,3 -- python train.py {lr} {seed}
      ls *.fastq | clustermgr run --each-line - --output 'counts/{line}.txt' -- wc -l {line}
      clustermgr run --after 12 -- sh -c 'cat counts/*.txt > total.txt'
    """
    sweep = plan_sweep(array, each, each_line)
    _check_placeholders(sweep, [*command, stdout or "", *(value for _, value in env)], stdout)
    if not spec_fields["image"]:
        _check_program(command[0], sweep, dict(env).get("PATH"))
    spec_fields["name"] = spec_fields["name"] or _script_name(command)
    folder = Path.cwd()
    submission = Submission(
        command=[template(word) for word in command],
        env=_own_environment() | {name: template(value) for name, value in env},
        folder=literal(str(folder)),
        origin=origin_of(folder),
        transfer=Transfer.ALWAYS if send else Transfer.AUTO,
        stdout=template(stdout) if stdout else None,
        count=sweep.size,
        variables=sweep.variables,
        items=sweep.items,
        requeue=not no_requeue,
        after=[cluster for clusters in after for cluster in clusters],
        after_any=[cluster for clusters in after_any for cluster in clusters],
        **{name: value for name, value in spec_fields.items() if value is not None},
    )
    client = Client()
    if send:
        submission.inputs = _upload(client, [*send, *_local_program(command[0])], folder)
    cluster = client.send(submission)

    submitted = f"Submitted job cluster {cluster.id} with {plural(len(cluster), 'job')}."
    if terse:
        say(str(cluster.id))
    elif wait:
        notice(submitted, "dim")
    else:
        say(submitted)
    for text in cluster.notices:
        notice(text, "yellow")
    if wait:
        watch(cluster, with_output=not terse)
    elif not terse:
        notice(f"Next: {_next_step(cluster.id, submission)}", "dim")


def _next_step(cluster: int, submission: Submission) -> str:
    if submission.hold:
        return f"clustermgr release {cluster}"
    return f"clustermgr {'logs -f' if submission.size == 1 else 'wait'} {cluster}"


def _script_name(command: tuple[str, ...]) -> str | None:
    """In a listing, `train.py` says more than the `python` that the server would choose."""
    is_interpreter = re.fullmatch(_INTERPRETERS, os.path.basename(command[0]))
    script = next((word for word in command[1:] if not word.startswith("-")), "")
    return os.path.basename(script) if is_interpreter and os.path.isfile(script) else None


def _check_placeholders(sweep: Sweep, texts: list[str], stdout: str | None) -> None:
    for name in sweep.variables:
        if not any(mentions(text, name) for text in texts):
            notice(f"Warning: the command does not use {{{name}}}.", "yellow")
    if sweep.size == 1 or stdout in (None, os.devnull) or mentions(stdout, "index"):
        return
    named = [column for column, name in enumerate(sweep.variables) if mentions(stdout, name)]
    if len({tuple(row[column] for column in named) for row in sweep.items}) < sweep.size:
        raise BadInput(
            f"Several jobs would write over each other in --output {stdout}. "
            "Put {index} in the file's name."
        )


def _check_program(program: str, sweep: Sweep, search_path: str | None) -> None:
    """Catch here what would otherwise fail every job, one by one."""
    if any(mentions(program, name) for name in ("index", *sweep.variables)):
        return
    if shutil.which(program, path=search_path):
        return
    if os.path.isdir(program) and "/" in program:
        raise BadInput(f'"{program}" is a folder, not a program.')
    if os.path.isfile(program) and not os.access(program, os.X_OK):
        advice = f"Run `chmod +x {program}`, or put its interpreter before it."
        raise BadInput(f'"{program}" is not executable. {advice}')
    if os.path.isfile(program):
        advice = f"For the file in this folder, write ./{program}."
    elif " " in program or "=" in program:
        advice = "No shell is used: give each word apart, or write sh -c '...'."
    else:
        advice = "If only the nodes have it, put `env` before it."
    raise BadInput(f'There is no command "{program}" on this machine. {advice}')


def _upload(client: Client, paths: list[str], folder: Path) -> list[Input]:
    from clustermgr.client.files import Uploads  # late: most runs send nothing

    uploads = Uploads()
    inputs = uploads.inputs_for(paths, folder)
    uploads.send(client.connection, progress_bar)
    return [replace(entry, name=literal(entry.name)) for entry in inputs]


def _local_program(program: str) -> list[str]:
    """A program named by a relative path would be missing from a scratch folder."""
    is_local = "/" in program and not os.path.normpath(program).startswith(("/", "../"))
    return [program] if is_local and os.path.isfile(program) else []


def _own_environment() -> dict[str, str]:
    environment = sendable(os.environ, lambda warning: notice(f"Warning: {warning}", "yellow"))
    return {literal(name): literal(value) for name, value in environment.items()}
