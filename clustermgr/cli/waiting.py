"""Waiting at the command line, for `wait` and for --wait."""

import sys
from collections.abc import Callable
from contextlib import ExitStack

from clustermgr.cli.meanwhile import detaching, explainer
from clustermgr.cli.outcomes import Outcome, conclude, report
from clustermgr.cli.output import notice, progress_bar, write_bytes, write_error_bytes
from clustermgr.cli.selection import cluster_of, rows_of
from clustermgr.cli.streams import QUIET_SECONDS, OutputCopier
from clustermgr.client import dag_runners, follower
from clustermgr.client.connection import Connection, Row
from clustermgr.client.polling import (
    ACTIVE,
    ENDED,
    POLL_SECONDS,
    Poller,
    cluster_situation,
    describe_counts,
    wait_for_job,
)
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status, Stream

SECONDS_BEFORE_BAR = 0.3


def watch(cluster_id: int, *, with_output: bool = False) -> None:
    """Show one job's output or the progress of many, and exit unless all of them succeed."""
    poller, jobs = Poller(Connection.configured()), JobRange(cluster_id)
    with detaching(f"clustermgr wait {jobs}"):
        if with_output:
            sinks = {Stream.STDOUT: write_bytes, Stream.STDERR: write_error_bytes}
            copier = OutputCopier(poller, f"{jobs}.0", sinks, attempt=1)
            last = copier.follow(explainer(poller, f"job-clusters/{jobs}/why/"))
            outcome = Outcome.of_jobs(jobs, [last | {"id": f"{jobs}.0"}])
        else:
            outcome = _wait_for_cluster(poller, jobs)
            report(notice, outcome)
        conclude(poller, [outcome])


def wait_for_all(
    poller: Poller, selected: list[JobRange], write: Callable[[str, str | None], None]
) -> None:
    """Say how each range came out, and exit unless all of them succeed."""
    clusters = [cluster_of(poller.connection, jobs) for jobs in selected]
    if any(cluster["blocked"] for cluster in clusters):
        follower.revive(poller.connection)
    for cluster in clusters:
        if cluster.get("is_dag") and not cluster["ended_at"]:
            dag_runners.resume(poller.connection, cluster["id"])
    outcomes = []
    with detaching(f"clustermgr wait {' '.join(map(str, selected))}"):
        for jobs in selected:
            wait = _wait_for_cluster if jobs.first is None else _wait_for_range
            outcomes.append(wait(poller, jobs))
            report(write, outcomes[-1])
        conclude(poller, outcomes)


def _wait_for_range(poller: Poller, jobs: JobRange) -> Outcome:
    active = {"first": jobs.first, "last": jobs.last, "status": ",".join(ACTIVE), "page_size": 1}
    while rows := poller.get(f"job-clusters/{jobs.cluster}/jobs/", **active)["results"]:
        if wait_for_job(poller, rows[0]["id"]).get("stuck"):
            break
    return Outcome.of_jobs(jobs, poller.outlast(lambda: list(rows_of(poller.connection, jobs))))


def _wait_for_cluster(poller: Poller, jobs: JobRange) -> Outcome:
    path = f"job-clusters/{jobs}/"
    explain = explainer(poller, f"{path}why/")
    until = "changed" if sys.stderr.isatty() else "ended"
    update, seen = None, None

    def show(row: Row) -> str | None:
        nonlocal update, seen
        if awaited := cluster_situation(row):
            counts = row["counts"]
            update = update or bar.enter_context(progress_bar(f"Job cluster {jobs}", row["size"]))
            update(sum(counts[status] for status in ENDED), describe_counts(counts))
            is_quiet = row["last_event"] == seen or poller.seconds_left == 0
            if is_quiet and not counts[Status.RUNNING]:
                explain()
            seen = row["last_event"]
        return awaited

    def query(last: Row | None) -> Row:
        if last is None:  # a short wait is over before a bar could be loaded
            return {"seconds": SECONDS_BEFORE_BAR}
        seconds = POLL_SECONDS if last["counts"][Status.RUNNING] else QUIET_SECONDS
        return {"seconds": seconds, "until": until, "after": last["last_event"]}

    with ExitStack() as bar:
        return Outcome.of_cluster(poller.poll_while(path, show, query))
