from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import click
from msgspec.structs import replace

from clustermgr.cli import run_options, wording
from clustermgr.cli.guesses import options_given
from clustermgr.cli.output import announce, notice, progress_bar, say, warn
from clustermgr.client import submitting
from clustermgr.client.client import Client
from clustermgr.client.interruptions import uninterrupted
from clustermgr.client.running.describing import describe
from clustermgr.client.running.terms import PARENT_OPTIONS
from clustermgr.client.running.travelling import RunFiles
from clustermgr.core.errors import BadInput
from clustermgr.core.specs import Submission, Transfer
from clustermgr.core.units import plural
from clustermgr.dialects.slurm.submitting import directives


class _RunCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_marked, given = "--" in args, options_given(self, args)
        rest = super().parse_args(ctx, args)
        if ctx.resilient_parsing:
            return rest
        # Whichever of --each and --range came last changes fastest.
        axes = {name: iter(ctx.params.pop(name)) for name in ("each", "ranges")}
        ctx.params["axes"] = [next(axes[option.name]) for option in given if option.name in axes]
        if not is_marked:
            self._warn_of_late_option(ctx.params["command"])
        return rest

    def _warn_of_late_option(self, command: tuple[str, ...]) -> None:
        """In `run ./train --memory 8G`, the option goes to the job, which few people mean."""
        own = {flag for param in self.params for flag in param.opts if flag.startswith("--")}
        flags = (word.partition("=")[0] for word in command)
        if late := next((flag for flag in flags if flag in own), None):
            warn(
                f"{late} comes after the command, so it goes to the command. "
                "Put clustermgr's options first, then --, then the command."
            )


@click.command(
    cls=_RunCommand,
    context_settings={"allow_interspersed_args": False},
    options_metavar="[OPTIONS] --",
)
@run_options.sweep_options
@run_options.needs_options
@run_options.surroundings_options
@run_options.stream_options
@run_options.parents_options
@run_options.rerun_options
@run_options.saving_options
@run_options.notify_option
@run_options.reporting_options
@click.option(
    "--cron", metavar="TIMES", help="Submit it at each of these times, such as '0 3 * * *'."
)
@click.option("--dry-run", is_flag=True, help="Show the jobs, and submit nothing.")
@click.argument("command", nargs=-1, required=True)
def run(
    command: tuple[str, ...], cron: str | None, terse: bool, wait: bool, **options: Any
) -> None:
    """Run a command as one job, or as many.

    Jobs start in this folder, with this environment, no shell and no input. In the command,
    --stdin, --output, --error and --env, {index}, {line} and the names of --each, --range and
    --each-row are filled in for every job.

    \b
    Examples:
      clustermgr run --wait -- hostname
      clustermgr run --cpus 4 --memory 8G --time 2h -- python train.py
      clustermgr run --each lr=0.1,0.01 --range seed=1..5 -- python train.py {lr} {seed}
      ls *.fastq | clustermgr run --each-line - --output 'counts/{line}.txt' -- wc -l {line}
      clustermgr run --after 12 -- sh -c 'cat counts/*.txt > total.txt'
    """
    if cron is not None:
        _check_schedule(cron, wait or any(options[name] for name in ("begin_at", *PARENT_OPTIONS)))
    if unread := directives.warning_for(command):
        warn(unread)
    submission, files = describe(command, warn, **options)
    if options["dry_run"]:
        _print_jobs(submission, options["stdin"])
        return
    client = Client()
    if cron is not None:
        client.connection.require_current("--cron")
    files.upload(client.connection, progress_bar)
    if cron is None:
        send(client, submission, terse=terse, wait=wait)
    else:
        _schedule(client, submission, cron, terse=terse)


def _check_schedule(cron: str, has_other_time: bool) -> None:
    from clustermgr.core.times import local_zone, next_cron_time  # late: it loads the time zones

    if has_other_time:
        raise BadInput(
            "--cron says when jobs start, so it goes with no --wait, --begin or --after."
        )
    next_cron_time(cron, local_zone(), datetime.now(UTC))


def _schedule(client: Client, submission: Submission, cron: str, *, terse: bool) -> None:
    with uninterrupted(notice):
        row = submitting.schedule(client.connection, submission, cron)
        made = f"Made schedule {row['id']}. Its first time is {wording.dated(row['next_at'])}."
        announce(str(row["id"]) if terse else made, made)
        for text in row["notices"]:
            notice(text, "yellow")


def send(client: Client, submission: Submission, *, terse: bool, wait: bool) -> None:
    with uninterrupted(notice) as signals:
        cluster = client.send(submission)
        submitted = f"Submitted job cluster {cluster.id} with {plural(len(cluster), 'job')}."
        if wait and not terse:
            notice(submitted, "dim")
        else:
            announce(str(cluster.id) if terse else submitted, submitted)
        for text in cluster.notices:
            notice(text, "yellow")
        if signals or not (wait or terse):
            notice(f"Next: {_next_step(cluster.id, submission)}", "dim")
    if wait:
        from clustermgr.cli.waiting import watch  # late: it loads while the job starts

        watch(cluster.id, with_output=len(cluster) == 1 and not terse)


def describe_one(command: Sequence[str], **options: Any) -> tuple[Submission, RunFiles]:
    """For the commands that take `run_options.one_job_options`."""
    return describe(command, warn, **options)


def _next_step(cluster: int, submission: Submission) -> str:
    if submission.hold:
        return f"clustermgr release {cluster}"
    return f"clustermgr {'logs -f' if submission.size == 1 else 'wait'} {cluster}"


def _print_jobs(submission: Submission, stdin: str | None) -> None:
    """As `submit --dry-run` does, which numbers job clusters from 1."""
    from clustermgr.client.submit_file.dry_run import specs_of

    for index, spec in enumerate(specs_of(replace(submission, env={}, inputs=[]), 1)):
        line = wording.shell_line(spec.command, spec.stdin or stdin, spec.stdout, spec.stderr)
        say(f"1.{index}  {line}")
    place = "in this folder"
    if submission.transfer is Transfer.ALWAYS:
        place = f"in a scratch folder with {plural(len(submission.inputs), 'file')}"
    notice(
        f"Nothing was submitted. That would run {plural(submission.size, 'job')} {place}.", "dim"
    )
