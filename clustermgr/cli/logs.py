import sys

import click

from clustermgr.cli.options import COUNT, NUMBER
from clustermgr.cli.output import notice, printable
from clustermgr.cli.selection import cluster_of, ids_argument, indexes_of, rows_of, select
from clustermgr.cli.streams import follow_output
from clustermgr.cli.waiting import detaching, explainer
from clustermgr.cli.wording import sweep_values
from clustermgr.client.connection import Connection, Row
from clustermgr.client.polling import Poller, refuse_held
from clustermgr.core.errors import NotFound
from clustermgr.core.states import Status, Stream
from clustermgr.core.units import plural


@click.command()
@ids_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has ended.")
@click.option("--stderr", is_flag=True, help="Print the job's stderr instead of its stdout.")
@click.option("--attempt", type=COUNT, help="An earlier run, from 1.")
@click.option("--rank", type=NUMBER, default=0, help="A part of a --nodes job.")
def logs(ids: tuple[str, ...], follow: bool, stderr: bool, attempt: int | None, rank: int) -> None:
    """Print a job's output.

    Several jobs are printed one after another. Their headings go to stderr, so a pipe gets only
    what the jobs wrote.

    \b
    Examples:
      clustermgr logs 12.3
      clustermgr logs -f --stderr 12.3
      clustermgr logs 12.3 | tail -20
      clustermgr logs 12 | sort -n
    """
    connection = Connection.configured()
    ranges = select(connection, ids)
    count = sum(len(indexes_of(jobs, cluster_of(connection, jobs))) for jobs in ranges)
    stream = Stream.STDERR if stderr else Stream.STDOUT
    for job in (job for jobs in ranges for job in rows_of(connection, jobs)):
        _check_exists(job, attempt, rank)
        if count > 1:
            title = f"{job['id']} {sweep_values(job['values'])}".rstrip()
            notice(f"==> {printable(title)} <==", "bold")
        if follow:
            _follow(connection, job["id"], stream, attempt, rank)
            continue
        written = _print(connection, job["id"], stream, attempt, rank)
        if count == 1 and not written:
            notice(_explain_silence(job, stream), "dim")
        elif count == 1 and job["status"] == Status.FAILED and not stderr:
            notice(f"Job {job['id']} failed, and that was only its stdout. Try --stderr.", "dim")


def _check_exists(job: Row, attempt: int | None, rank: int) -> None:
    if attempt and attempt > job["attempt_count"]:
        attempts = plural(job["attempt_count"], "attempt")
        raise NotFound(f"Job {job['id']} has no attempt {attempt}: it has had {attempts}.")
    if rank >= job["nodes"]:
        nodes = plural(job["nodes"], "node")
        raise NotFound(f"Job {job['id']} has no rank {rank}: it runs on {nodes}, ranked from 0.")


def _follow(
    connection: Connection, job: str, stream: Stream, attempt: int | None, rank: int
) -> None:
    poller = Poller(connection)
    on_idle = explainer(poller, f"applications/{job}/why/")
    sinks = {stream: sys.stdout.buffer}
    with detaching(f"clustermgr logs -f {job}"):
        status = follow_output(poller, job, sinks, attempt=attempt, rank=rank, on_idle=on_idle)
    refuse_held(job, {status: 1})


def _print(connection: Connection, job: str, stream: Stream, attempt: int | None, rank: int) -> int:
    query = {"stream": stream, "attempt": attempt, "rank": rank}
    with connection.stream("GET", f"applications/{job}/output/text/", query=query) as (_, chunks):
        written = sum(sys.stdout.buffer.write(chunk) for chunk in chunks)
    sys.stdout.buffer.flush()
    return written


def _explain_silence(job: Row, stream: Stream) -> str:
    if not job["attempt_count"]:
        return f"Job {job['id']} has not started. `clustermgr why {job['id']}` says why."
    if job["status"] == Status.FAILED and stream is Stream.STDOUT:
        return f"Job {job['id']} wrote nothing to stdout. Try --stderr."
    return f"Job {job['id']} has written nothing to {stream}."
