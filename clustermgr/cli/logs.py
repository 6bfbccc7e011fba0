import click

from clustermgr.cli import wording
from clustermgr.cli.meanwhile import detaching, explainer
from clustermgr.cli.options import COUNT, NUMBER
from clustermgr.cli.output import notice, write_bytes
from clustermgr.cli.selection import cluster_of, ids_argument, indexes_of, rows_of, select
from clustermgr.cli.streams import OutputCopier, Sink
from clustermgr.cli.sweep_logs import Opener, SweepFollower
from clustermgr.client.connection import Connection, Row
from clustermgr.client.output import KeptOutput
from clustermgr.client.polling import Poller, refuse_held, refuse_stuck
from clustermgr.core.errors import NotFound
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status, Stream
from clustermgr.core.units import plural


@click.command()
@ids_argument
@click.option("-f", "--follow", is_flag=True, help="Go on printing until the job has ended.")
@click.option("-n", "--tail", type=NUMBER, help="Start with each job's last N lines.")
@click.option("--stderr", is_flag=True, help="Print the job's stderr instead of its stdout.")
@click.option("--attempt", type=COUNT, help="An earlier run, from 1.")
@click.option("--rank", type=NUMBER, default=0, help="A part of a --nodes job.")
def logs(
    ids: tuple[str, ...],
    follow: bool,
    tail: int | None,
    stderr: bool,
    attempt: int | None,
    rank: int,
) -> None:
    """Print a job's output.

    Several jobs are printed one after another, or with -f line by line as they write. Their
    headings go to stderr, so a pipe gets only what the jobs wrote.

    \b
    Examples:
      clustermgr logs 12.3
      clustermgr logs -f --stderr 12.3
      clustermgr logs --tail 1 12
      clustermgr logs 12 | sort -n
    """
    connection = Connection.configured()
    ranges = select(connection, ids)
    count = sum(len(indexes_of(jobs, cluster_of(connection, jobs))) for jobs in ranges)
    stream = Stream.STDERR if stderr else Stream.STDOUT

    def output_of(job: Row) -> KeptOutput:
        _check_exists(job, attempt, rank)
        return KeptOutput(connection, job["id"], stream, attempt, rank)

    if follow:
        poller = Poller(connection)

        def open_output(job: Row, sink: Sink) -> OutputCopier:
            return _open(poller, output_of(job), tail, sink)

        with detaching(f"clustermgr logs -f {'--stderr ' * stderr}{' '.join(ids)}"):
            if count == 1:
                _follow_one(poller, ranges[0], open_output)
            else:
                SweepFollower(poller, stream, rank, open_output).follow(ranges)
        return
    for job in (job for jobs in ranges for job in rows_of(connection, jobs)):
        output = output_of(job)
        if count > 1:
            notice(wording.heading(job), "bold")
        has_written = _print(output, tail)
        if count == 1 and not has_written:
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


def _open(poller: Poller, output: KeptOutput, tail: int | None, sink: Sink) -> OutputCopier:
    attempt, offset = output.attempt, 0
    if tail is not None:
        text, attempt, offset = output.tail(tail)
        sink(text)
    sinks = {output.stream: sink}
    return OutputCopier(poller, output.job, sinks, attempt=attempt, rank=output.rank, offset=offset)


def _follow_one(poller: Poller, jobs: JobRange, open_output: Opener) -> None:
    [job] = rows_of(poller.connection, jobs)
    on_idle = explainer(poller, f"applications/{job['id']}/why/")
    last = open_output(job, write_bytes).follow(on_idle)
    refuse_stuck(poller, jobs, last)
    refuse_held(job["id"], {last["status"]: 1})


def _print(output: KeptOutput, tail: int | None) -> bool:
    """Return whether the job has written anything."""
    if tail is not None:
        text, _, size = output.tail(tail)
        write_bytes(text)
        return size > 0
    has_written = False
    for chunk in output.chunks():
        write_bytes(chunk)
        has_written = True
    return has_written


def _explain_silence(job: Row, stream: Stream) -> str:
    if not job["attempt_count"]:
        return f"Job {job['id']} has not started. `clustermgr why {job['id']}` says why."
    if job["status"] == Status.FAILED and stream is Stream.STDOUT:
        return f"Job {job['id']} wrote nothing to stdout. Try --stderr."
    return f"Job {job['id']} has written nothing to {stream}."
