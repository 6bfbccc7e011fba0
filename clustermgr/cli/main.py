"""The entry point: it loads only the command that was asked for, and turns errors into a line."""

import errno
import gc
import io
import os
import sys
from enum import IntEnum
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem

from clustermgr.cli.guesses import GuessedGroup
from clustermgr.cli.output import notice, warn
from clustermgr.cli.standard_streams import reopen_closed
from clustermgr.client.versions import ServerTooOld
from clustermgr.core.errors import BadInput, ClusterError, JobsHeld, Unreachable
from clustermgr.core.version import VERSION

# Each command's module and summary. They are listed here so that help and completion import
# nothing: the server-side commands take half a second to load.
SECTIONS = {
    "Run jobs": {
        "run": ("run", "Run a command as one job, or as many."),
        "submit": ("submit", "Submit an HTCondor file, a DAG or a Slurm script."),
        "rerun": ("rerun", "Submit a copy of a job cluster."),
        "slurm": ("slurm", "Use Slurm's commands: sbatch, squeue, srun..."),
        "schedules": ("schedules", "List, pause and remove what runs at set times."),
        "wait": ("wait", "Wait until jobs have ended."),
        "fetch": ("fetch", "Bring home the files that jobs left."),
    },
    "Look at jobs": {
        "q": ("q", "List job clusters, or their jobs."),
        "show": ("show", "Show a job cluster or a job, and what failed."),
        "why": ("why", "Say why jobs wait, or how they ended."),
        "logs": ("logs", "Print a job's output."),
        "top": ("top", "Watch what nodes, GPUs and jobs use."),
        "usage": ("usage", "Add up CPU, memory and GPU hours."),
    },
    "Work inside a job": {
        "shell": ("shell", "Get a terminal in a new job."),
        "notebook": ("shell", "Run JupyterLab in a new job."),
        "attach": ("attach", "Go back to a shell or notebook."),
        "exec": ("inside", "Run a command inside a running job."),
        "forward": ("inside", "Reach a job's port from here."),
        "ssh-config": ("ssh_config", "Let ssh and editors reach jobs."),
    },
    "Change jobs": {
        "rm": ("actions", "Remove jobs, stopping those that run."),
        "hold": ("actions", "Keep jobs from running."),
        "release": ("actions", "Let held jobs run."),
        "retry": ("actions", "Run failed jobs again."),
        "requeue": ("actions", "Stop running jobs, and let them start again."),
        "signal": ("actions", "Send running jobs a signal."),
        "edit": ("actions", "Change what jobs ask for."),
    },
    "Your account": {
        "login": ("login", "Connect this machine's command line to a cluster."),
        "notify": ("notify", "Choose where you are told about your jobs."),
        "tokens": ("tokens", "List, add and revoke your API tokens."),
    },
    "Run a cluster": {
        "up": ("up", "Start a whole cluster on this machine."),
        "down": ("up", "Stop the cluster and its jobs."),
        "nodes": ("nodes", "List, add, drain, label and remove machines."),
        "users": ("users", "List, add and disable users."),
        "queues": ("queues", "Show the queues, and state their rules."),
        "doctor": ("operations", "Check this installation."),
        "backup": ("operations", "Save the database, files and secrets."),
        "restore": ("operations", "Bring back a backup."),
        "service": ("operations", "Install and remove systemd units."),
    },
    "Run one part": {
        "server": ("up", "Serve the pages and the API."),
        "scheduler": ("up", "Place jobs on nodes."),
        "agent": ("agent", "Run jobs on this machine."),
        "manage": ("up", "Run one of Django's management commands."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class Exit(IntEnum):
    FAILED = 1  # a job did not succeed, or the server refused
    BAD_INPUT = 2
    UNREACHABLE = 3
    TIMED_OUT = 4
    HELD = 5
    INTERRUPTED = 130


_EXITS = {
    BadInput: Exit.BAD_INPUT,
    Unreachable: Exit.UNREACHABLE,
    TimeoutError: Exit.TIMED_OUT,
    JobsHeld: Exit.HELD,
}


# Where an option is not named after the field that it fills.
_OPTIONS_BY_FIELD = {
    "grow_memory": "--memory auto",
    "retry_memory_factor": "--retry-memory with a factor",
    "extra_seconds": "--time with a +",
    "waits_for": "Waiting for single jobs, or for a failure,",
    "warning_seconds": "--signal",
    "warning_signal": "--signal",
}


class LazyGroup(GuessedGroup):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        # Modules make no garbage, yet looking for it among them costs a short command a fifth
        # of its time, during the imports and again at exit.
        gc.disable()
        try:
            module = import_module(f"clustermgr.cli.{COMMANDS[name][0]}")
            commands = (each for each in vars(module).values() if isinstance(each, click.Command))
            return next(command for command in commands if command.name == name)
        finally:
            gc.freeze()
            gc.enable()

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(name.ljust(width), text) for name, (_, text) in section.items()]
                )

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return [
            CompletionItem(name, help=summary)
            for name, (_, summary) in COMMANDS.items()
            if name.startswith(incomplete)
        ] + click.Command.shell_complete(self, ctx, incomplete)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if reopen_closed():
            warn("standard output is closed, so no result is shown.")
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # `clustermgr q | head`, which click ends quietly
        except (ClusterError, OSError) as error:
            name = ctx.invoked_subcommand or ""
            # Only the commands that start servers quote their logs.
            quotes_logs = name in COMMANDS and COMMANDS[name][0] in ("up", "agent", "operations")
            notice(f"Error: {_explain(error, self.get_command(ctx, name))}", lines=quotes_logs)
            ctx.exit(next((_EXITS[k] for k in _EXITS if isinstance(error, k)), Exit.FAILED))
        except KeyboardInterrupt:
            ctx.exit(Exit.INTERRUPTED)


def _explain(error: Exception, command: click.Command | None) -> str:
    if isinstance(error.__cause__, ConnectionRefusedError):
        return f"{error} Check the address, or start it with `clustermgr up`."
    if isinstance(error, ServerTooOld) and command:
        # An option has the name of the field or parameter that it fills.
        commands = [command, *getattr(command, "commands", {}).values()]
        flags = {param.name: param.opts[-1] for each in commands for param in each.params}
        flags |= _OPTIONS_BY_FIELD
        return error.about(flags.get(error.field) or error.field or f"`{command.name}`")
    if os.strerror(errno.ENOENT) in str(error):
        from clustermgr.client.files import current_folder

        try:
            current_folder()
        except BadInput as cause:
            return str(cause) if isinstance(error, OSError) else f"{error} {cause}"
    return str(error)


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="`clustermgr COMMAND --help` gives each command's options, with examples.",
)
@click.version_option(VERSION, prog_name="clustermgr", message="%(prog)s %(version)s")
def main() -> None:
    """Run batch jobs on the machines that your team shares.

    \b
    Examples:
      clustermgr up
      clustermgr run --each lr=0.1,0.01 -- python train.py --lr {lr}
      clustermgr q
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the locale cannot spell
