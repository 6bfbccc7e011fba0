"""Bringing one ticket up to date. The caller holds its lock."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from clustermgr.client import event_log
from clustermgr.client.connection import Connection
from clustermgr.client.follower import inputs, results, tickets
from clustermgr.client.follower.attempts import earlier_output
from clustermgr.client.follower.tickets import Progress, Ticket
from clustermgr.core.errors import NotFound

_JOBS_PER_WRITE = 10_000
_MOST_FAILURES_KEPT = 1000  # `fetch` finds the rest, as it looks for every missing file

Event = Mapping[str, Any]


def log_submission(ticket: Ticket, cluster: Mapping[str, Any]) -> list[str]:
    progress = ticket.progress()
    if progress.next_event or not ticket.destinations().has_log:
        return []
    event = event_log.submitted(cluster["submitted_at"], cluster["size"])
    return _log(ticket, progress, [event])


def deliver(
    connection: Connection, ticket: Ticket, cluster: Mapping[str, Any], *, retry_failed: bool
) -> list[str]:
    """Deliver all up to the job cluster's last event, and return the problems.

    Files come first, so that whoever reads in the log that a job has ended finds its files.
    """
    if cluster.get("has_results"):
        _deliver_ancestors(connection, ticket)
    log_problems = log_submission(ticket, cluster)
    problems = bring_home(connection, ticket, retry_failed=retry_failed)
    if cluster.get("awaits_inputs"):
        problems += inputs.send_again(connection, ticket)
    progress = ticket.progress()
    if cluster.get("has_results") and progress.confirmed_event < cluster["last_event"]:
        missing = [failed.get("problem", failed["path"]) for failed in progress.failed_results]
        results.confirm(connection, cluster, missing)
        if not missing:
            progress.confirmed_event = cluster["last_event"]
            ticket.save(progress)
    last = cluster["last_event"] if ticket.destinations().has_log else -1
    while progress.next_event <= last and not log_problems:
        after = progress.next_event - 1
        page = connection.get(f"job-clusters/{ticket.cluster_id}/events/", after=after)["results"]
        events = [event for event in page if event["number"] <= last]
        if not events:
            break
        log_problems = _log(ticket, progress, events)
    return problems + log_problems


def _deliver_ancestors(connection: Connection, ticket: Ticket) -> None:
    """Or a parent's file could arrive later, and replace the newer one of its dependent."""
    for ancestor in ticket.live_ancestors(connection):
        with tickets.locked(ancestor.cluster_id), suppress(NotFound):
            if Ticket.of(connection.get(f"job-clusters/{ancestor.cluster_id}/")) == ancestor:
                bring_home(connection, ancestor, retry_failed=False)


def bring_home(connection: Connection, ticket: Ticket, *, retry_failed: bool) -> list[str]:
    progress, problems, destinations = ticket.progress(), [], cache(ticket.destinations)

    def delivered(result: results.Result) -> bool:
        try:
            spec_of_rank = partial(destinations().spec, result["index"])
            target = results.destination(result["path"], spec_of_rank)
            start = earlier_output(connection, ticket.cluster_id, result)
            results.download(connection, result, target, start)
        except results.Undeliverable as cause:
            problems.append(results.problem(ticket.cluster_id, result, cause))
            return False
        return True

    if retry_failed and progress.failed_results:
        progress.failed_results = [old for old in progress.failed_results if not delivered(old)]
        ticket.save(progress)
    listed = results.listing(connection, ticket.cluster_id, progress.last_result)
    for batch in results.in_batches(connection, listed):
        for result in batch:
            progress.failed_results = [
                old
                for old in progress.failed_results
                if (old["index"], old["path"]) != (result["index"], result["path"])
            ]
            if not delivered(result) and len(progress.failed_results) < _MOST_FAILURES_KEPT:
                progress.failed_results.append({**result, "content": None, "problem": problems[-1]})
            progress.last_result = result["id"]
            # Saving costs more than a small file does.
            if result is batch[-1] or result.get("content") is None:
                ticket.save(progress)
    return problems


class _Happening(NamedTuple):
    """One event, for one job."""

    entries: list[event_log.Entry]
    job: int
    following: tuple[int, int]  # the event and the job within it that come next


def _happenings(events: Sequence[Event], skipped_jobs: int) -> Iterator[_Happening]:
    for event in events:
        entries, number = event_log.entries_for(event), event["number"]
        first, last = event["first"], event["last"]
        for index in range(first + skipped_jobs, last) if entries else ():
            yield _Happening(entries, index, (number, index + 1 - first))
        yield _Happening(entries, last, (number + 1, 0))
        skipped_jobs = 0


def _log(ticket: Ticket, progress: Progress, events: Sequence[Event]) -> list[str]:
    destinations, happenings = ticket.destinations(), _happenings(events, progress.next_job)
    while chunk := list(islice(happenings, _JOBS_PER_WRITE)):
        blocks: dict[str, list[bytes]] = defaultdict(list)
        path_of = cache(_log_path)
        for entries, index, _ in chunk:
            if entries and (path := path_of(*destinations.log(index))):
                blocks[path] += (event_log.formatted(e, ticket.cluster_id, index) for e in entries)
        interrupted = progress.log_sizes
        progress.log_sizes = {path: event_log.size_of(path) for path in blocks} | interrupted
        ticket.save(progress)
        problems = []
        for path, own in blocks.items():
            try:
                event_log.append(path, own, maybe_written_from=interrupted.get(path))
            except OSError as error:
                problems.append(f"The event log {path} cannot be written: {error.strerror}.")
        if problems:
            return problems
        progress.next_event, progress.next_job = chunk[-1].following
        progress.log_sizes = {}
        ticket.save(progress)
    return []


def _log_path(folder: str, log: str | None) -> str | None:
    """A job's folder that its owner has deleted is not made again."""
    return os.path.realpath(os.path.join(folder, log)) if log and os.path.isdir(folder) else None
