"""The end of a wait: what came of the jobs, what their owner should know, and the exit status."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import click

from clustermgr.cli import wording
from clustermgr.cli.main import Exit
from clustermgr.cli.output import notice, warn
from clustermgr.client import follower
from clustermgr.client.connection import Row
from clustermgr.client.polling import Poller, describe_counts, is_active
from clustermgr.core.errors import Forbidden
from clustermgr.core.ids import JobRange
from clustermgr.core.states import Status
from clustermgr.core.units import plural

NOTES_SHOWN = 20


class Outcome(NamedTuple):
    jobs: JobRange
    counts: dict[str, int]
    notes: list[str]
    cluster: Row | None = None  # if it was waited for as a whole

    @classmethod
    def of_jobs(cls, jobs: JobRange, rows: Iterable[Row]) -> Self:
        counts, notes = Counter[str](), list[str]()
        for row in rows:
            counts[row["status"]] += 1
            notes += (f"{row['id']}: {text}" for text in row.get("notes") or ())
        return cls(jobs, counts, notes)

    @classmethod
    def of_cluster(cls, cluster: Row) -> Self:
        return cls(JobRange(cluster["id"]), cluster["counts"], [], cluster)

    @property
    def succeeded(self) -> bool:
        return self.counts.get(Status.COMPLETED) == sum(self.counts.values())

    @property
    def needs_help(self) -> bool:
        """A wait ends over idle jobs only if what they wait for is broken."""
        return bool(self.counts.get(Status.HELD)) or is_active(self.counts)


def report(write: Callable[[str, str | None], None], outcome: Outcome) -> None:
    jobs, counts = outcome.jobs, describe_counts(outcome.counts)
    subject = "Job cluster" if jobs.first is None else "Job" if jobs.first == jobs.last else "Jobs"
    if subject == "Job":
        counts = counts.removeprefix("1 ")
    write(f"{subject} {jobs}: {counts}.", "green" if outcome.succeeded else None)


def conclude(poller: Poller, outcomes: list[Outcome]) -> None:
    """Bring files home, say what went wrong, and exit with the status that fits."""
    problems = [
        problem
        for cluster_id in dict.fromkeys(outcome.jobs.cluster for outcome in outcomes)
        for problem in poller.outlast(follower.catch_up, poller.connection, cluster_id)
    ]
    for problem in problems:
        notice(problem, "red")
    for outcome in outcomes:
        with suppress(Forbidden):  # someone else's
            _tell_notes(poller, outcome)
            if not outcome.succeeded:
                _explain_trouble(poller, outcome.jobs, outcome.counts)
    if any(outcome.needs_help for outcome in outcomes):
        raise click.exceptions.Exit(Exit.HELD)
    if problems or not all(outcome.succeeded for outcome in outcomes):
        raise click.exceptions.Exit(Exit.FAILED)


def _tell_notes(poller: Poller, outcome: Outcome) -> None:
    notes = outcome.notes
    if outcome.cluster:
        for text in poller.outlast(follower.overwritten, poller.connection, outcome.cluster):
            warn(text)
        if outcome.cluster.get("has_notes"):
            summary = poller.get(f"job-clusters/{outcome.jobs}/summary/")
            notes = [wording.note(note) for note in summary["notes"]]
    for text in notes[:NOTES_SHOWN]:
        notice(text, "yellow")
    if more := len(notes[NOTES_SHOWN:]):
        notice(f"{plural(more, 'more note')}: `clustermgr show {outcome.jobs.cluster}`", "dim")


def _explain_trouble(poller: Poller, jobs: JobRange, counts: dict[str, int]) -> None:
    if sum(counts.values()) == 1:
        job = f"{jobs.cluster}.{jobs.first or 0}"
        notice(f"{job}: {wording.reason(poller.get(f'applications/{job}/why/'))}", "red")
    elif jobs.first is not None:
        notice(f"Next: clustermgr why {jobs}", "dim")
    else:
        if counts.get(Status.HELD) or counts.get(Status.REMOVED) or is_active(counts):
            for why in poller.get(f"job-clusters/{jobs}/why/")["results"]:
                notice(f"{jobs} ({plural(why['count'], 'job')}): {wording.reason(why)}", "yellow")
        if counts.get(Status.FAILED):
            for failure in poller.get(f"job-clusters/{jobs}/summary/")["failures"]:
                notice(f"{wording.id_list(failure)}: {failure['cause']}", "red")
            notice(f"Next: clustermgr show {jobs}", "dim")
