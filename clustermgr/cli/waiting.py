"""Waiting at the command line, for `wait`, `run --wait` and `submit --wait`."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import click

from clustermgr.cli import wording
from clustermgr.cli.main import Exit
from clustermgr.cli.output import notice, progress_bar
from clustermgr.cli.selection import rows_of
from clustermgr.cli.streams import QUIET_SECONDS, follow_output
from clustermgr.client import follower
from clustermgr.client.cluster import JobCluster
from clustermgr.client.connection import Connection
from clustermgr.client.polling import ACTIVE, ENDED, Poller, describe_counts, is_active
from clustermgr.core.errors import Forbidden
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status, Stream
from clustermgr.core.units import plural

Counts = dict[str, int]
SECONDS_BEFORE_BAR = 0.3


def watch(cluster: JobCluster, *, with_output: bool = True) -> None:
    """Show one job's output or the progress of many, and exit unless all of them succeed."""
    poller, jobs = Poller(Connection.configured()), JobRange(cluster.id)
    with detaching(f"clustermgr wait {jobs}"):
        if len(cluster) == 1 and with_output:
            sinks = {Stream.STDOUT: sys.stdout.buffer, Stream.STDERR: sys.stderr.buffer}
            on_idle = explainer(poller, f"job-clusters/{jobs}/why/")
            status = follow_output(poller, f"{jobs}.0", sinks, attempt=1, on_idle=on_idle)
            counts = {status.value: 1}
        else:
            counts = wait_for(poller, jobs, len(cluster))
            report(notice, jobs, counts)
        conclude(poller, {jobs: counts})


@contextmanager
def detaching(way_back: str) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        notice(f"\nDetached; nothing was removed. To go on waiting: {way_back}")
        raise


def explainer(poller: Poller, path: str) -> Callable[[], None]:
    """A function that says why jobs wait, whenever there is a new kind of reason."""
    said = {"new", "standby", "starting", "running", "completed", "held"}

    def explain() -> None:
        with suppress(Forbidden):  # someone else's
            answer = poller.get(path)
            for why in answer.get("results", [answer]):
                if why["code"] not in said:
                    said.add(why["code"])
                    notice(f"Not started yet. {wording.reason(why)}", "dim")

    return explain


def wait_for(poller: Poller, jobs: JobRange, size: int) -> Counts:
    """Wait until none of the jobs is idle or running, and count them by status."""
    if jobs.first is None:
        return _wait_for_cluster(poller, jobs.cluster, size)
    active = {"first": jobs.first, "last": jobs.last, "status": ",".join(ACTIVE), "page_size": 1}
    while rows := poller.get(f"job-clusters/{jobs.cluster}/jobs/", **active)["results"]:
        poller.check_time(f"Job {rows[0]['id']} is {rows[0]['status']}.")
        poller.poll(f"applications/{rows[0]['id']}/", while_status=ACTIVE)
    return Counter(row["status"] for row in rows_of(poller.connection, jobs))


def _wait_for_cluster(poller: Poller, cluster_id: int, size: int) -> Counts:
    path = f"job-clusters/{cluster_id}/"
    explain = explainer(poller, f"{path}why/")
    # A short wait is over before a bar could be loaded.
    row = poller.poll(path, seconds=SECONDS_BEFORE_BAR)
    if not is_active(row["counts"]):
        return row["counts"]
    seen = None
    until = "changed" if sys.stderr.isatty() else "ended"
    with progress_bar(f"Job cluster {cluster_id}", size) as update:
        while is_active(counts := row["counts"]):
            update(sum(counts[status] for status in ENDED), describe_counts(counts))
            is_quiet = row["last_event"] == seen or poller.seconds_left == 0
            if is_quiet and not counts[Status.RUNNING]:
                explain()
            poller.check_time(f"Job cluster {cluster_id} has {describe_counts(counts)}.")
            seen = row["last_event"]
            seconds = 30 if counts[Status.RUNNING] else QUIET_SECONDS
            row = poller.poll(path, seconds=seconds, until=until, after=seen)
    return counts


def report(write: Callable[[str, str | None], None], jobs: JobRange, counts: Counts) -> None:
    subject = "Job cluster" if jobs.first is None else "Job" if jobs.first == jobs.last else "Jobs"
    outcome = describe_counts(counts)
    if subject == "Job":
        outcome = outcome.removeprefix("1 ")
    write(f"{subject} {jobs}: {outcome}.", "green" if _succeeded(counts) else None)


def conclude(poller: Poller, waited: dict[JobRange, Counts]) -> None:
    """Bring files home, say what went wrong, and exit with the status that fits."""
    problems = [
        problem
        for cluster_id in dict.fromkeys(jobs.cluster for jobs in waited)
        for problem in follower.catch_up(poller.connection, cluster_id)
    ]
    for problem in problems:
        notice(problem, "red")
    for jobs, counts in waited.items():
        if not _succeeded(counts):
            with suppress(Forbidden):
                _explain_trouble(poller, jobs, counts)
    if any(counts.get(Status.HELD) for counts in waited.values()):
        raise click.exceptions.Exit(Exit.HELD)
    if problems or not all(map(_succeeded, waited.values())):
        raise click.exceptions.Exit(Exit.FAILED)


def _succeeded(counts: Counts) -> bool:
    return counts.get(Status.COMPLETED) == sum(counts.values())


def _explain_trouble(poller: Poller, jobs: JobRange, counts: Counts) -> None:
    if sum(counts.values()) == 1:
        job = f"{jobs.cluster}.{jobs.first or 0}"
        notice(f"{job}: {poller.get(f'applications/{job}/why/')['text']}", "red")
    elif jobs.first is not None:
        notice(f"Next: clustermgr why {jobs}", "dim")
    else:
        if counts.get(Status.HELD):
            for why in poller.get(f"job-clusters/{jobs}/why/")["results"]:
                notice(f"{jobs} ({plural(why['count'], 'job')}): {why['text']}", "yellow")
        if counts.get(Status.FAILED):
            for failure in poller.get(f"job-clusters/{jobs}/summary/")["failures"]:
                notice(f"{wording.id_list(failure)}: {failure['cause']}", "red")
            notice(f"Next: clustermgr show {jobs}", "dim")
