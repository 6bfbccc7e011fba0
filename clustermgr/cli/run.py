import os
from itertools import chain
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from clustermgr.cli import programs, redirections, run_options, wording
from clustermgr.cli.guesses import options_given
from clustermgr.cli.output import announce, notice, progress_bar, say, warn
from clustermgr.cli.run_files import RunFiles
from clustermgr.cli.sweeps import Axis, Sweep, mentions, plan_sweep, template
from clustermgr.cli.waiting import watch
from clustermgr.client.client import Client
from clustermgr.client.collisions import shared_files
from clustermgr.client.files import current_folder
from clustermgr.client.interruptions import uninterrupted
from clustermgr.client.variables import sendable
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal
from clustermgr.core.sharing import origin_of
from clustermgr.core.specs import OutputMode, Submission, Transfer
from clustermgr.core.units import plural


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
@run_options.timing_options
@click.option("--terse", is_flag=True, help="Print only the job cluster's id.")
@click.option("--wait", is_flag=True, help="Wait, and show the output or the progress.")
@click.option("--dry-run", is_flag=True, help="Show the jobs, and submit nothing.")
@click.argument("command", nargs=-1, required=True)
def run(
    array: int | None,
    axes: list[Axis],
    each_line: str | None,
    send: tuple[str, ...],
    terse: bool,
    wait: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Run a command as one job, or as many.

    Jobs start in this folder, with this environment, no shell and no input. In the command,
    --stdin, --output, --error and --env, {index}, {line} and each --each or --range name are
    filled in for every job.

    \b
    Examples:
      clustermgr run --wait -- hostname
      clustermgr run --cpus 4 --memory 8G --time 2h -- python train.py
      clustermgr run --each lr=0.1,0.01 --range seed=1..5 -- python train.py {lr} {seed}
      ls *.fastq | clustermgr run --each-line - --output 'counts/{line}.txt' -- wc -l {line}
      clustermgr run --after 12 -- sh -c 'cat counts/*.txt > total.txt'
    """
    if each_line == "-" == options["stdin"]:
        raise BadInput("--each-line and --stdin cannot both read this command's input.")
    folder = Path(current_folder())
    sweep = plan_sweep(array, axes, each_line)
    _check_placeholders(sweep, options, is_array=array is not None)
    submission = _describe(sweep, folder, is_sent=bool(send), **options)
    for text in shared_files(submission):
        warn(text)
    files = RunFiles(submission, sweep, folder, dry_run=dry_run)
    files.add(send, options["command"][0], options["stdin"])
    if dry_run:
        _print_jobs(submission, options["stdin"])
        return
    client = Client()
    files.upload(client.connection, progress_bar)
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
        watch(cluster, with_output=not terse)


def _describe(
    sweep: Sweep,
    folder: Path,
    *,
    is_sent: bool,
    command: tuple[str, ...],
    env: tuple[tuple[str, str], ...],
    stdin: str | None,
    stdout: str | None,
    stderr: str | None,
    no_requeue: bool,
    after: tuple[list[int], ...],
    after_any: tuple[list[int], ...],
    **spec_fields: Any,
) -> Submission:
    redirections.check_output("--output", stdout, sweep)
    redirections.check_output("--error", stderr, sweep)
    if stdout and stderr and os.path.normpath(stdout) == os.path.normpath(stderr):
        stderr = stdout  # the node then opens it once, for both
    if stdin and not redirections.is_stream(stdin):
        for path in sweep.each(stdin) if sweep.varies(stdin) else [stdin]:
            redirections.check_input(path, may_come_later=bool(after or after_any))
        redirections.check_apart(stdin, [stdout, stderr])
    if not spec_fields["image"] and not sweep.varies(command[0]):
        programs.check_program(command[0], dict(env).get("PATH"))
    spec_fields["name"] = spec_fields["name"] or programs.script_name(command)
    inherited = sendable(os.environ, warn)
    submission = Submission(
        command=[template(word) for word in command],
        env={literal(name): literal(value) for name, value in inherited.items()}
        | {name: template(value) for name, value in env},
        folder=literal(str(folder)),
        origin=origin_of(folder),
        transfer=Transfer.ALWAYS if is_sent else Transfer.AUTO,
        return_folders=True,
        stdout=template(stdout) if stdout else None,
        stderr=template(stderr) if stderr else None,
        output_mode=OutputMode.CONTINUE if stdout or stderr else OutputMode.REPLACE,
        count=sweep.size,
        variables=sweep.variables,
        items=sweep.items,
        requeue=not no_requeue,
        after=[*chain(*after)],
        after_any=[*chain(*after_any)],
        **{name: value for name, value in spec_fields.items() if value is not None},
    )
    texts = chain(submission.command, submission.env.values(), *sweep.items)
    submission.literal = any("$$(" in text for text in texts)
    return submission


def _check_placeholders(sweep: Sweep, options: dict[str, Any], *, is_array: bool) -> None:
    paths = (options[name] or "" for name in ("stdin", "stdout", "stderr"))
    texts = [*options["command"], *paths, *(value for _, value in options["env"])]
    for name in sweep.variables:
        if not any(mentions(text, name) for text in texts):
            warn(f"the command does not use {{{name}}}.")
    if not is_array and not sweep.variables and any(mentions(text, "index") for text in texts):
        warn(
            "{index} becomes 0, the number of this one job. Add --array 1 if that is meant. "
            "To keep the text, write {text} and add --each 'text={index}'."
        )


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
