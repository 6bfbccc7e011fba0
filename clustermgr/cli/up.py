"""Starting and stopping a cluster, whole or one part at a time."""

import functools
import logging.config
import os
import shlex
import shutil
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from clustermgr.cli import remembered
from clustermgr.cli.options import SIZE, ignore_gpu_program_option
from clustermgr.cli.output import notice, say
from clustermgr.core import processes
from clustermgr.core.units import plural
from clustermgr.launcher import demo, local_cluster, logs, management, supervisor
from clustermgr.launcher.address import Listening, address_of
from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import Postgres

Command = Callable[..., None]

PEM_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def listening_options(command: Command) -> Command:
    """Adds the options that say where to listen, and passes them on as one `choices`."""

    @click.option(
        "--port",
        type=click.IntRange(0, 65535),
        default=Listening.port,
        show_default=True,
        metavar="PORT",
        help="0 takes any free port.",
    )
    @click.option(
        "--listen",
        metavar="ADDRESS",
        help="Serve TLS on this address of the machine, or on all with 0.0.0.0. "
        "Without it, only this machine can connect.",
    )
    @click.option("--tls-cert", type=PEM_FILE, help="Your certificate, in place of its own.")
    @click.option("--tls-key", type=PEM_FILE, help="That certificate's key.")
    @click.option("--plain-http", is_flag=True, help="No TLS: tokens cross the network in clear.")
    @functools.wraps(command)
    def with_choices(**options: Any) -> None:
        choices = Listening(**{each.name: options.pop(each.name) for each in fields(Listening)})
        command(choices=choices, **options)

    return with_choices


def agent_options(command: Command) -> Command:
    """Adds the local agent's options, and passes them on as its arguments, or None for no agent."""

    @click.option("--cpus", type=click.IntRange(1), metavar="N", help="Offer this many CPUs.")
    @click.option("--memory", type=SIZE, help="Offer this much memory, such as 64G.")
    @click.option("--gpus", type=click.IntRange(0), metavar="N", help="Offer this many GPUs.")
    @ignore_gpu_program_option
    @click.option("--no-agent", is_flag=True, help="Run no jobs on this machine.")
    @remembered.forget_option
    @functools.wraps(command)
    def with_arguments(
        cpus: int | None,
        memory: int | None,
        gpus: int | None,
        ignored_gpu_programs: tuple[str, ...],
        no_agent: bool,
        forget: bool,
        **options: Any,
    ) -> None:
        sizes = {"cpus": cpus, "memory": None if memory is None else f"{memory}M", "gpus": gpus}
        arguments = [f"--{name}={value}" for name, value in sizes.items() if value is not None]
        if no_agent and arguments:
            raise click.UsageError(
                "--cpus, --memory and --gpus size the agent that --no-agent omits."
            )
        arguments += [f"--ignore-gpu-program={name}" for name in ignored_gpu_programs]
        arguments += ["--forget"] if forget else []
        if no_agent and arguments:
            option = arguments[0].partition("=")[0]
            raise click.UsageError(f"{option} is for the agent that --no-agent omits.")
        command(agent_arguments=None if no_agent else arguments, **options)

    return with_arguments


@click.command()
@listening_options
@agent_options
@click.option(
    "--servers",
    type=click.IntRange(1, local_cluster.MOST_SERVERS),
    default=1,
    metavar="N",
    help="Run this many servers on the one port, for thousands of nodes or many submitters.",
)
@click.option("--demo", "with_demo", is_flag=True, help="Also run a small sweep to look at.")
def up(
    choices: Listening, agent_arguments: list[str] | None, servers: int, with_demo: bool
) -> None:
    """Start a whole cluster on this machine: database, server, scheduler and agent.

    It stays in the foreground and restarts any part that dies or freezes. Stopping it leaves jobs
    running. The agent remembers --cpus, --memory and --gpus for later starts.

    \b
    Examples:
      clustermgr up --demo
      clustermgr up --listen 0.0.0.0 --cpus 14
    """
    home = Home.find()
    logging.config.dictConfig(logs.LOGGING)
    _stop_on_signals()
    with (
        suppress(KeyboardInterrupt),
        home.naming_a_full_disk(),
        local_cluster.started(home, choices, agent_arguments, servers) as cluster,
    ):
        _welcome(home, cluster, demo.submit() if with_demo else None)
        cluster.keep_running()
    from clustermgr.agent import control  # late: `up` would hold its memory all the while

    running = control.running_jobs(home.path)
    notice(
        f"Stopped, with {plural(running, 'job')} still running on this machine. "
        "`clustermgr up` picks them up again; `clustermgr down` stops them."
        if running
        else "Stopped. Any jobs on other machines keep running."
    )


@click.command()
def down() -> None:
    """Stop the cluster or the agent on this machine, and the jobs that run on it.

    Those jobs run again after the next `up`. Jobs on other machines carry on, and report then.

    \b
    Examples:
      clustermgr down
    """
    from clustermgr.agent import control

    home = Home.find()
    if not home.path.is_dir():
        notice(f"No cluster was ever started from {home.path}.")
        return
    running, had_agent = supervisor.recorded_processes(home), control.has_agent(home.path)
    if "up" in running:
        processes.end(running["up"].pid, patience_seconds=5 * supervisor.STOP_SECONDS)
    with (
        home.naming_a_full_disk(),
        supervisor.supervising(home),
    ):  # which ends the parts that a killed `up` left behind
        jobs = control.stop_jobs(home.path)
        postgres = Postgres(home)
        postgres.stop_if_unused()
    if running or had_agent or jobs:
        also = f", and {plural(jobs, 'job')} on this machine" if jobs else ""
        notice(f"Stopped the {'agent' if had_agent and not running else 'cluster'}{also}.")
    else:
        notice(f"No cluster was running from {home.path}.")
    if postgres.process():
        notice("PostgreSQL stays up for another command that is using it, and stops with that.")


@click.command()
@listening_options
@click.option("--socket", "descriptor", type=int, hidden=True)  # one that `up` has bound
@click.option("--shared-socket", is_flag=True, hidden=True)
def server(choices: Listening, descriptor: int | None, shared_socket: bool) -> None:
    """Serve the pages and the API, and nothing else. Several servers may share a database.

    \b
    Examples:
      DATABASE_URL=postgres://db/clustermgr clustermgr server --listen 0.0.0.0
    """
    from clustermgr.launcher import server_part

    home = Home.find()
    with (
        home.naming_a_full_disk(),
        choices.bind() if descriptor is None else socket.socket(fileno=descriptor) as listener,
    ):
        server_part.serve(listener, address_of(listener, choices, home), is_shared=shared_socket)


@click.command()
def scheduler() -> None:
    """Place jobs on nodes, and nothing else. Of several, one leads and the rest stand by.

    \b
    Examples:
      DATABASE_URL=postgres://db/clustermgr clustermgr scheduler
    """
    from clustermgr.launcher import scheduler_part

    with Home.find().naming_a_full_disk():
        scheduler_part.schedule()


@click.command(context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def manage(arguments: tuple[str, ...]) -> None:
    """Run one of Django's management commands on this installation.

    \b
    Examples:
      clustermgr manage help
      clustermgr manage changepassword alice
    """
    management.manage(["clustermgr manage", *arguments])


def _stop_on_signals() -> None:
    def stop(*_: object) -> None:
        for number in STOP_SIGNALS:  # a second Ctrl-C must not leave half the parts behind
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in STOP_SIGNALS:
        under_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
        if not under_nohup:
            signal.signal(number, stop)


def _welcome(home: Home, cluster: local_cluster.LocalCluster, demo_id: str | None) -> None:
    url, program = cluster.address.url, _how_to_call_us()
    if cluster.replaced_config:
        notice(f"Your login to another cluster is kept in {cluster.replaced_config}.", "yellow")
    if cluster.was_open_at:
        notice(
            f"Last time it served {cluster.was_open_at}. Without --listen, no other machine can "
            "reach it.",
            "yellow",
        )
    say(f"\nclustermgr is up at {url}\n", "bold")
    say(f"  Log in    {url}{cluster.credentials.login_path}")
    say(f"            (works once, as the administrator {cluster.credentials.user})")
    say(f"  State     {home.path}")
    if demo_id:
        say(f"  Demo      job cluster {demo_id}, a sweep that estimates pi")
    say("\nIn another terminal, try:\n")
    if demo_id:
        say(f"  {program} q")
        say(f"  {program} logs {demo_id}.11")
    say(f"  {program} run --wait -- hostname")
    say("\nCtrl-C stops the cluster and leaves jobs running; `clustermgr down` stops them too.")


def _how_to_call_us() -> str:
    """A command line that reaches this cluster from a fresh terminal."""
    ours = Path(sys.executable).with_name("clustermgr")
    on_path = shutil.which("clustermgr")
    is_on_path = on_path and (not ours.exists() or ours.samefile(on_path))
    program = "clustermgr" if is_on_path else shlex.quote(str(ours))
    if os.environ.get("CLUSTERMGR_HOME"):
        return f"CLUSTERMGR_HOME={shlex.quote(str(Home.find().path))} {program}"
    return program
