"""salloc: a shell or command on this machine, whose sruns start their tasks in a new job."""

import asyncio
import gc
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from clustermgr.client.inside import sessions
from clustermgr.core.signals import parse_signal, signal_number
from clustermgr.dialects.slurm import commands
from clustermgr.dialects.slurm.arguments import Syntax
from clustermgr.dialects.slurm.steps import holding, signals
from clustermgr.dialects.slurm.submitting import batch_step, directives, variables
from clustermgr.dialects.slurm.submitting.amounts import Options
from clustermgr.dialects.slurm.submitting.options import SHARED

SYNTAX = Syntax(
    "salloc",
    f"{SHARED} I,immediate? K,kill-command? no-shell bell no-bell",
)


def main(arguments: list[str]) -> int:
    gc.enable()
    flags, command = SYNTAX.read(arguments)
    named = {"job-name": os.path.basename(command[0]) if command else "interactive"}
    options = directives.merged(named, variables.options_from("SALLOC_"), flags)
    command = command or [os.environ.get("SHELL") or "/bin/sh"]
    last_signal = signal_number(parse_signal(options.get("kill-command") or "HUP"))

    def say(text: str) -> None:
        if "quiet" not in options:
            print(f"salloc: {text}", file=sys.stderr, flush=True)

    with holding.allocated("salloc", options, command) as held:
        say(f"Granted job allocation {held.job.slurm_id}" + "\a" * ("bell" in options))
        if "no-shell" in options:
            return 0
        os.chdir(options.get("chdir", "."))
        with tempfile.TemporaryDirectory(prefix="clustermgr-salloc-") as folder:
            (steps := Path(folder, "steps")).touch()
            if not batch_step.has_our_commands(path := os.environ.get("PATH", os.defpath)):
                commands.install(Path(folder))
                os.environ["PATH"] = f"{folder}:{path}"  # our own, in which the command is sought
            env = variables.callers() | held.variables | {batch_step.STEPS_FILE: str(steps)}
            return asyncio.run(_run(held, command, env, options, last_signal, say))


async def _run(
    held: holding.Held,
    command: list[str],
    env: dict[str, str],
    options: Options,
    last_signal: int,
    say: Callable[[str], None],
) -> int:
    async with held.kept() as ended:
        child = signals.Child(command, env)
        passing = asyncio.create_task(_pass_signals_on(child))
        either: list[asyncio.Future[Any]] = [child.exit, ended]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if is_revoked := ended.done():
            say(f"Job allocation {held.job.slurm_id} has been revoked. {held.mishap() or ''}")
            if "kill-command" in options:
                _signal(child, last_signal)
        status = sessions.status_of(await child.exit)
        passing.cancel()
        if not is_revoked:
            say(f"Relinquishing job allocation {held.job.slurm_id}")
            await held.release(status)
    return status


async def _pass_signals_on(child: signals.Child) -> None:
    heard = signals.heard()
    while sent := await heard.get():
        # The terminal's keys reach the command by themselves.
        if sent.si_pid or sent.si_signo == signal.SIGHUP:
            _signal(child, sent.si_signo)


def _signal(child: signals.Child, number: int) -> None:
    with suppress(ProcessLookupError):
        if not child.exit.done():
            os.kill(child.pid, number)
