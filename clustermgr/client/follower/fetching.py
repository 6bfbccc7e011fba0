"""`fetch`: every file of a job cluster, also on a machine that it was not submitted from."""

import os
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import msgspec

from clustermgr.client import follower
from clustermgr.client.connection import Connection
from clustermgr.client.files import ProgressBar
from clustermgr.client.follower import results
from clustermgr.client.follower.attempts import earlier_output
from clustermgr.client.follower.results import Result, Undeliverable
from clustermgr.client.follower.tickets import Ticket
from clustermgr.core.ids import JobRange
from clustermgr.core.sharing import this_machine
from clustermgr.core.specs import JobSpec


class Fetched(msgspec.Struct):
    paths: list[str] = []
    problems: list[str] = []
    warnings: list[str] = []


def fetch(
    connection: Connection, jobs: JobRange, folder: str | None, progress_bar: ProgressBar
) -> Fetched:
    """Put the jobs' files in their places, or below a folder.

    Where this machine follows the jobs, files that have arrived before are left as they are.
    """
    cluster = connection.get(f"job-clusters/{jobs.cluster}/")
    ticket, fetched = Ticket.of(cluster), Fetched()
    followed = folder is None and ticket.exists()
    is_at_home = False
    place: Callable[[Result], str]
    if followed:
        fetched.problems = follower.catch_up(connection, jobs.cluster)
        fetched.warnings = follower.overwritten(connection, cluster)
        if not cluster["ended_at"]:
            follower.resume(connection, jobs.cluster)
        place = partial(_by_ticket, ticket)
    elif folder is None and cluster["owner"] == connection.get("users/me/")["username"]:
        place = partial(_by_server, connection, cluster)
        origin = _spec(connection, f"{cluster['id']}.0").origin
        is_at_home = origin is not None and origin.machine == this_machine()
    else:  # another user's spec must not choose where our account writes
        place = partial(_below, folder or ".", cluster)

    latest: dict[str, Result] = {}
    for result in results.listing(connection, jobs.cluster):
        if (
            (jobs.first or 0)
            <= result["index"]
            <= (cluster["size"] if jobs.last is None else jobs.last)
        ):
            try:
                latest[place(result)] = result
            except Undeliverable as cause:
                fetched.problems.append(results.problem(jobs.cluster, result, cause))
    wanted = {
        result["id"]: target
        for target, result in latest.items()
        if not (followed and os.path.lexists(target))
    }
    missing, done = [result for result in latest.values() if result["id"] in wanted], 0
    total = sum(result["size"] or 0 for result in missing)
    with progress_bar(f"Fetching job cluster {jobs.cluster}", total, in_bytes=True) as show:
        for result in chain.from_iterable(results.in_batches(connection, missing)):
            target = wanted[result["id"]]
            try:
                start = earlier_output(connection, jobs.cluster, result)
                results.download(connection, result, target, start)
            except Undeliverable as cause:
                del latest[target]
                fetched.problems.append(results.problem(jobs.cluster, result, cause))
            show(done := done + (result["size"] or 0))
    fetched.paths = list(latest)
    fetched.problems = list(dict.fromkeys(fetched.problems))
    if is_at_home and not followed and jobs.first is None and cluster["ended_at"]:
        results.confirm(connection, cluster, fetched.problems)  # its ticket is lost
    return fetched


def _by_ticket(ticket: Ticket, result: Result) -> str:
    return results.destination(result["path"], partial(ticket.destinations().spec, result["index"]))


@lru_cache(maxsize=16)
def _spec(connection: Connection, job: str) -> JobSpec:
    return msgspec.convert(connection.get(f"applications/{job}/spec/"), JobSpec)


def _by_server(connection: Connection, cluster: Mapping[str, Any], result: Result) -> str:
    spec = _spec(connection, f"{cluster['id']}.{result['index']}")
    if spec.folder and os.path.isdir(spec.folder):
        return results.destination(result["path"], lambda rank: spec)
    return _below(".", cluster, result)


def _below(folder: str, cluster: Mapping[str, Any], result: Result) -> str:
    """Each job gets a folder of its own, as jobs often leave files of the same name."""
    path = result["path"]
    name = path if results.is_contained(path) else os.path.basename(path)
    return results.inside(os.path.join(folder, f"{cluster['id']}.{result['index']}"), name)
