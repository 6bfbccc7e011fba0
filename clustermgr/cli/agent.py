"""`clustermgr agent`."""

import logging.config
import os
import re
import socket
from functools import partial
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from clustermgr.agent import control
from clustermgr.agent.executor import Executor
from clustermgr.agent.link import Link
from clustermgr.agent.local.executor import LocalExecutor
from clustermgr.agent.local.identity import check_shared_account
from clustermgr.agent.local.options import Attribute, Options
from clustermgr.agent.service import MakeExecutor, serve
from clustermgr.cli import remembered
from clustermgr.cli.options import ASSIGNMENT, SIZE, ignore_gpu_program_option
from clustermgr.core import join
from clustermgr.core.errors import BadInput
from clustermgr.launcher.home import Home
from clustermgr.launcher.logs import LOGGING

CODE_VARIABLE = "CLUSTERMGR_JOIN_CODE"
POOL_NAME = "htcondor"  # a pool's name and label, unless it is given others

_POOL_ONLY = ("schedd", "depth")
_MACHINE_ONLY = (
    *("assignments", "address", "no_shared_folders", "shared_account"),
    *("scratch", "health_script", "no_cgroups", "ignored_gpu_programs"),
)


@click.command(cls=remembered.Remembering)
@click.option(
    "--join",
    "code",
    metavar="CODE",
    envvar=CODE_VARIABLE,
    show_envvar=True,
    help="From `clustermgr nodes add`. Needed only the first time.",
)
@click.option("--name", help="The node's name.  [default: the host name, or htcondor]")
@click.option("--cpus", type=click.IntRange(1, 100_000), metavar="N", help="Offer this many CPUs.")
@click.option("--memory", "memory_mib", type=SIZE, help="Offer this much memory, such as 60G.")
@click.option(
    "--gpus",
    type=click.IntRange(0, 1000),
    metavar="N",
    help="Offer the first N GPUs, even if no driver shows them.",
)
@ignore_gpu_program_option
@click.option("--label", metavar="LABEL", help="The label that the node gets when it first joins.")
@click.option(
    "--attribute",
    "assignments",
    type=ASSIGNMENT,
    multiple=True,
    help="A machine attribute for submit files' requirements.",
)
@click.option("--address", metavar="HOST", help="Where the peers of a multi-node job reach it.")
@click.option(
    "--shared-path",
    "shared_paths",
    type=click.Path(file_okay=False),
    multiple=True,
    help="A folder that is the same here as where people submit from.",
)
@click.option(
    "--no-shared-folders", is_flag=True, help="Count no folder as shared but each --shared-path."
)
@click.option("--shared-account", metavar="NAME", help="Run everyone's jobs as this Unix account.")
@click.option(
    "--scratch",
    type=click.Path(exists=True, file_okay=False, writable=True, path_type=Path),
    help="Where to make scratch folders.",
)
@click.option(
    "--health-script",
    type=click.Path(
        exists=True, dir_okay=False, executable=True, resolve_path=True, path_type=Path
    ),
    help="The node takes no jobs while this program fails.",
)
@click.option(
    "--no-cgroups",
    is_flag=True,
    envvar="CLUSTERMGR_NO_CGROUPS",
    show_envvar=True,
    help="Hold limits by watching process trees, even where cgroups would work.",
)
@click.option(
    "--htcondor",
    is_flag=True,
    help="Join the HTCondor pool that condor_submit would use, as one node.",
)
@click.option("--schedd", metavar="NAME", help="With --htcondor: the schedd to use.")
@click.option(
    "--depth",
    type=click.IntRange(1, 100),
    default=3,
    show_default=True,
    metavar="N",
    help="With --htcondor: jobs to keep in the pool per slot.",
)
@remembered.forget_option
def agent(
    code: str | None,
    name: str | None,
    assignments: tuple[tuple[str, str], ...],
    shared_paths: tuple[str, ...],
    no_shared_folders: bool,
    no_cgroups: bool,
    htcondor: bool,
    schedd: str | None,
    depth: int,
    forget: bool,
    **settings: Any,
) -> None:
    """Run jobs on this machine.

    It offers all of the machine's CPUs, memory and GPUs unless told otherwise, and remembers its
    options for later starts. Stopping it leaves its jobs running, and the next agent takes them
    over; `clustermgr down` ends them.

    \b
    Examples:
      clustermgr agent --join cm1_eJzLKC...
      sudo clustermgr agent --memory 240G --label gpu --attribute HasMatlab=true
      clustermgr agent --htcondor --join cm1_eJzLKC...
    """
    os.environ.pop(CODE_VARIABLE, None)  # or the health script would inherit it
    options = Options(
        attributes=dict(map(_attribute, assignments)),
        shared_paths=tuple(map(os.path.abspath, shared_paths)),
        shares_folders=not no_shared_folders,
        cgroups=not no_cgroups,
        **settings,
    )
    _refuse_other_mode(htcondor)
    _check(options)
    decoded = join.decode(code) if code else None
    logging.config.dictConfig(LOGGING)
    home = Home.find()
    folder = home.path / control.FOLDER
    make: MakeExecutor = partial(LocalExecutor, folder, options)
    if htcondor:
        make = _pool_executor(folder, options, schedd, depth)

    def begin(link: Link, node_name: str) -> Executor:
        executor = make(link, node_name)
        remembered.remember(home)  # only now: a start that is refused changes nothing
        return executor

    with home.naming_a_full_disk():
        home.folder(control.FOLDER)
        serve(folder, decoded, name, begin, POOL_NAME if htcondor else socket.gethostname())


def _refuse_other_mode(htcondor: bool) -> None:
    context = click.get_current_context()
    for parameter in context.command.params:
        typed = context.get_parameter_source(parameter.name or "") is ParameterSource.COMMANDLINE
        if typed and parameter.name in (_MACHINE_ONLY if htcondor else _POOL_ONLY):
            relation = "has no meaning with" if htcondor else "needs"
            raise BadInput(f"{parameter.opts[0]} {relation} --htcondor.")


def _pool_executor(folder: Path, options: Options, schedd: str | None, depth: int) -> MakeExecutor:
    try:
        from clustermgr.agent.htcondor.executor import PoolExecutor
        from clustermgr.agent.htcondor.node import PoolOptions
    except ModuleNotFoundError as error:
        raise BadInput(
            f"--htcondor needs HTCondor's Python bindings ({error}). "
            "Install clustermgr with its extra, as clustermgr[htcondor]."
        ) from None
    pool = PoolOptions(
        schedd=schedd,
        label=options.label or POOL_NAME,
        depth=depth,
        cpus=options.cpus,
        memory_mib=options.memory_mib,
        gpus=options.gpus,
        shared_paths=options.shared_paths,
    )
    return partial(PoolExecutor, folder, pool)


def _check(options: Options) -> None:
    if options.memory_mib == 0:
        raise BadInput("--memory must be more than 0.")
    if options.label is not None and not re.fullmatch(
        r"[A-Za-z0-9][\w-]{0,254}", options.label, re.A
    ):
        raise BadInput(
            f'"{options.label}" is not a label. Use letters, digits, - and _, '
            "and start with a letter or digit."
        )
    if options.shared_account is not None:
        from clustermgr.launcher.postgres import ACCOUNTS  # late: the agent keeps what it loads

        check_shared_account(options.shared_account, ACCOUNTS)


def _attribute(assignment: tuple[str, str]) -> tuple[str, Attribute]:
    """Booleans and numbers are read as such, unless they are in double quotes."""
    name, text = (part.strip() for part in assignment)
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise BadInput(f'"{name}" is not an attribute name. Use letters, digits and _.')
    if text.lower() in ("true", "false"):
        return name, text.lower() == "true"
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return name, int(text)
    if re.fullmatch(r"-?[0-9]{1,18}\.[0-9]+", text):
        return name, float(text)
    return name, text[1:-1] if re.fullmatch('".*"', text) else text
