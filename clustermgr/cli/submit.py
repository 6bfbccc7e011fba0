"""`clustermgr submit`: condor_submit's flags and output, for HTCondor's submit files."""

import json
import os
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from clustermgr.cli.options import json_option
from clustermgr.cli.output import announce, notice, progress_bar, say, warn, write
from clustermgr.cli.run_options import notify_option
from clustermgr.cli.wording import shell_line
from clustermgr.client.files import Uploads, current_folder
from clustermgr.client.interruptions import uninterrupted
from clustermgr.client.running.terms import occasions
from clustermgr.client.submit_file import dry_run
from clustermgr.client.submit_file.context import Context
from clustermgr.client.submit_file.expansion import Expansion, expand
from clustermgr.client.submit_file.file import SubmitFile
from clustermgr.client.submit_file.flags import spelled_out
from clustermgr.client.submit_file.macros import Table
from clustermgr.client.submit_file.reader import Reader, is_assignment
from clustermgr.core.errors import ClusterError
from clustermgr.dialects.slurm.submitting.directives import is_batch_script

if TYPE_CHECKING:
    from clustermgr.client.cluster import JobCluster

_MOST_DOTS = 1000
# condor_submit's other flags: those that change nothing about the jobs, and those that would.
_IGNORED_FLAGS = ("-debug", "-disable", "-factory", "-spool", "-unused", "-v", "-verbose")
_REFUSED_FLAGS = {
    **dict.fromkeys(
        ("-addr", "-name", "-pool", "-remote"), "Choose a cluster with `clustermgr login`."
    ),
    **dict.fromkeys(("-maxjobs", "-single-cluster"), "Check the jobs with --dry-run."),
    "-allow-crlf-script": "Convert the script with dos2unix.",
    **dict.fromkeys(("-dry-run", "-dump"), "Use --dry-run, which takes no file name."),
}


class _CondorCommand(click.Command):
    """Click would read an unknown -word as a row of one-letter options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = spelled_out(args)
        for word in args:
            if word in _REFUSED_FLAGS:
                raise click.UsageError(f"{word} is not supported. {_REFUSED_FLAGS[word]}", ctx)
            if word in _IGNORED_FLAGS:
                warn(f"{word} has no effect here.")
        return super().parse_args(ctx, [w for w in args if w not in (*_IGNORED_FLAGS, "-file")])


@click.command(cls=_CondorCommand)
@click.argument("words", type=click.Path(readable=False), nargs=-1, metavar="FILE [NAME=VALUE]...")
@click.option(
    *("-a", "-append", "--append", "appended"),
    multiple=True,
    metavar="LINE",
    help="Add a line just before each queue statement, so that it overrides the file.",
)
@click.option("-queue", "queue", metavar="ITEMS", help="The queue statement, if FILE has none.")
@click.option("-batch-name", "--batch-name", "name", metavar="TEXT", help="Name the job cluster.")
@click.option("--after", type=int, multiple=True, metavar="ID", help="Start once ID has succeeded.")
@click.option("--after-any", type=int, multiple=True, metavar="ID", help="Start once ID has ended.")
@notify_option
@click.option("-terse", "--terse", is_flag=True, help="Print only the ids: 12.0 - 12.2.")
@click.option("--wait", is_flag=True, help="Wait for the jobs, and bring their files home.")
@click.option(
    *("-interactive", "--interactive"),
    is_flag=True,
    help="Get a shell in the file's job, in place of its executable. FILE may be left out.",
)
@click.option("--dry-run", "dry", is_flag=True, help="Show the jobs; needs no server.")
@json_option
def submit(
    words: Sequence[str],
    appended: Sequence[str],
    queue: str | None,
    name: str | None,
    after: Sequence[int],
    after_any: Sequence[int],
    notify: Sequence[str] | None,
    terse: bool,
    wait: bool,
    interactive: bool,
    dry: bool,
    as_json: bool,
) -> None:
    """Submit an HTCondor submit file, a .dag file or a Slurm script. - is standard input.

    Paths start at the current directory. NAME=VALUE sets a macro before the file is read.

    \b
    Examples:
      clustermgr submit job.sub
      clustermgr submit job.sub seed=7 -append 'request_memory = 8GB' --wait
      clustermgr submit job.sub -queue 'name from names.txt' --dry-run
      clustermgr submit flow.dag --wait
    """
    if as_json and not dry:
        raise click.UsageError("--json goes with --dry-run. For just the ids, use --terse.")
    if words and is_batch_script(words[0]):
        if appended or queue is not None or interactive or dry:
            raise click.UsageError(
                "With a Slurm script, use `clustermgr slurm sbatch` and its options."
            )
        given = {"name": name, "after": list(after), "after_any": list(after_any)}
        _submit_script(list(words), given, notify, terse=terse, wait=wait)
        return
    path, *extra = [word for word in words if not _is_macro(word)] or [""]
    if not path and not interactive and sys.stdin.isatty():
        raise click.UsageError("Name a submit file.")
    if extra and queue is None:
        raise click.UsageError(f'"{extra[0]}" is not NAME=VALUE, and only one file can be given.')
    macro_lines = [word for word in words if _is_macro(word)]
    told = occasions(notify) if notify else None
    if path.lower().endswith(".dag"):
        from clustermgr.cli import dags  # late: few files are DAGs

        if queue is not None or interactive:
            raise click.UsageError("-queue and -interactive do not go with a DAG file.")
        plan = dags.read(path, macro_lines, appended)
        if dry:
            dags.print_plan(plan, as_json=as_json)
        else:
            fields = {"name": name, "after": after, "after_any": after_any, "notify": told}
            dags.send(plan, terse=terse, wait=wait, **fields)
        return
    if interactive and not path:
        file = SubmitFile("the command line", "" if queue is not None else "queue")
    else:
        file = SubmitFile.load(path or "-")

    overrides = {
        "batch_name": name,
        "clustermgr_after": " ".join(map(str, after)),
        "clustermgr_after_any": " ".join(map(str, after_any)),
    }
    appended = [*appended, *(f"{key} = {value}" for key, value in overrides.items() if value)]
    table = Table(Context(current_folder(), os.environ, Uploads(dry_run=dry), file.name))
    table.context.schedules = schedules = dict[int, str]()
    if interactive:  # the file need not name an executable
        macro_lines.insert(0, "shell = true")
        table.used.add("shell")
    Reader(table).add_lines(macro_lines)
    statement = None if queue is None else " ".join((queue, *extra))
    queues = file.queues(table, appended=appended, statement=statement)
    expansion = expand(table, queues, one_cluster=False)
    for submission in expansion.submissions if told is not None else ():
        submission.notify = told
    for warning in expansion.warnings:
        warn(warning)

    if dry:
        (_print_json if as_json else _print_jobs)(expansion)
        return
    if schedules:
        if wait or interactive or len(expansion.submissions) > 1:
            raise click.UsageError(
                "cron keys with on_exit_remove = false make a schedule, which has one executable "
                "and cannot be waited for."
            )
        _make_schedule(expansion, schedules[1])
        return
    if interactive:
        _start_shell(expansion)
        return
    clusters = _send(expansion, terse) if expansion.submissions else []
    if not clusters and not terse:
        say("Submitting job(s)\n0 job(s) submitted.", lines=True)
    if wait:
        _wait(clusters)


def _submit_script(
    words: list[str],
    given: dict[str, Any],
    notify: Sequence[str] | None,
    *,
    terse: bool,
    wait: bool,
) -> None:
    from clustermgr import Client
    from clustermgr.dialects.slurm import sbatch

    client, named = Client(), [f"--job-name={given['name']}"] if given["name"] else []
    submission, _ = sbatch.prepare([*named, "--", *words], client.connection, warn)
    submission.after += given["after"]
    submission.after_any += given["after_any"]
    if notify:
        submission.notify = occasions(notify)
    with uninterrupted(notice):
        cluster = client.send(submission)
        for text in cluster.notices:
            notice(text)
        _print_ids([cluster], terse)
    if wait:
        _wait([cluster])


def _make_schedule(expansion: Expansion, cron: str) -> None:
    from clustermgr.client.connection import Connection
    from clustermgr.core.times import local_zone

    connection, [submission] = Connection.configured(), expansion.submissions
    if submission.id:
        raise click.UsageError("In a schedule, $(Cluster) works only as plain text.")
    expansion.prepare(connection, progress_bar)
    with uninterrupted(notice):
        asked = {"cron": cron, "time_zone": local_zone(), "submission": submission}
        schedule = connection.post_once("schedules/", asked)
        for text in schedule["notices"]:
            notice(text)
        said = f"Made schedule {schedule['id']}, for {cron}. `clustermgr schedules` lists it."
        announce(said, said)


def _start_shell(expansion: Expansion) -> None:
    """As with condor_submit, the executable is sent but not run."""
    from clustermgr import Client
    from clustermgr.cli.shell import OWN_SHELL, start_shell

    if (jobs := sum(each.size for each in expansion.submissions)) != 1:
        raise click.UsageError(f"-interactive is for one job, and the file queues {jobs:,}.")
    client, [job] = Client(), expansion.submissions
    job.command, job.retries, job.policy = list(OWN_SHELL), 0, None
    job.executable_input = job.stdin = job.stdin_input = job.stdout = job.stderr = None
    job.env.setdefault("TERM", os.environ.get("TERM", "dumb"))
    expansion.prepare(client.connection, progress_bar)
    start_shell(client, job)


def _is_macro(word: str) -> bool:
    return is_assignment(word) and not os.path.isfile(word)


def _print_json(expansion: Expansion) -> None:
    """One job per line, as they are made, since there may be a million."""
    write('{"jobs": [', nl=False)
    for number, job in enumerate(dry_run.jobs(expansion)):
        write((",\n" if number else "\n") + json.dumps(job), nl=False)
    write("\n]}")


def _print_jobs(expansion: Expansion) -> None:
    for job in dry_run.jobs(expansion):
        command = [job["executable"] or job["image"], *job["args"]]
        line = shell_line(command, job["input"], job["output"], job["error"])
        say(f"{job['cluster']}.{job['proc']}  {line}")


def _send(expansion: Expansion, terse: bool) -> "list[JobCluster]":
    """A file may make several job clusters. If one is refused, the others are taken back."""
    from clustermgr import Client

    client, clusters = Client(), []
    expansion.prepare(client.connection, progress_bar)
    with uninterrupted(notice):
        try:
            for submission in expansion.submissions:
                clusters.append(client.send(submission))
        except ClusterError:
            for cluster in clusters:
                cluster.remove()
                notice(f"Cluster {cluster.id}, from the same file, was removed again.")
            raise
        for text in dict.fromkeys(text for cluster in clusters for text in cluster.notices):
            notice(text)
        _print_ids(clusters, terse)
    return clusters


def _print_ids(clusters: "list[JobCluster]", terse: bool) -> None:
    if terse:
        lines = [f"{cluster.id}.0 - {cluster.id}.{len(cluster) - 1}" for cluster in clusters]
    else:
        lines = ["Submitting job(s)" + "." * min(sum(map(len, clusters)), _MOST_DOTS)]
        lines += (f"{len(each)} job(s) submitted to cluster {each.id}." for each in clusters)
    ids = ", ".join(str(cluster.id) for cluster in clusters)
    for line in lines:
        announce(line, f"Submitted job cluster {ids}.")


def _wait(clusters: "list[JobCluster]") -> None:
    from clustermgr.cli.waiting import watch

    for cluster in clusters:
        watch(cluster.id)
