from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any

import click

from clustermgr.cli import wording
from clustermgr.cli.completion import complete_queue, complete_user
from clustermgr.cli.options import COUNT, DURATION, json_option, words_option
from clustermgr.cli.output import (
    Styled,
    notice,
    print_json,
    print_json_list,
    print_table,
    write_bytes,
)
from clustermgr.cli.selection import (
    IDS,
    PAGE_SIZE,
    cause_option,
    cluster_of,
    name_option,
    rows_of,
    select,
)
from clustermgr.client.connection import Connection, Row
from clustermgr.client.polling import ENDED
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import JobRange
from clustermgr.core.specs import MAX_SECONDS
from clustermgr.core.states import Status
from clustermgr.core.units import format_duration, format_size

ROWS_SHOWN = 1000
ENDED_SHOWN = 15
_ONLY_IF_ANY = (Status.REMOVED, Status.HELD)


@click.command()
@click.argument("ids", type=IDS, nargs=-1, metavar="[ID]...")
@click.option("-a", "--all", "everyone", is_flag=True, help="Everyone's job clusters.")
@click.option(
    "--user", metavar="NAME", shell_complete=complete_user, help="This user's job clusters."
)
@click.option(
    "--queue",
    metavar="QUEUE",
    shell_complete=complete_queue,
    help="Only this queue, and those below it.",
)
@name_option
@words_option("--status", choices=Status, help="Only these, such as failed,held.")
@cause_option
@click.option(
    "--since", type=DURATION, help="Keep in view what has ended in this time. The default is 1d."
)
@click.option("--limit", type=COUNT, help="Show up to N rows.")
@click.option(
    "--csv", "as_csv", is_flag=True, help="Print a job cluster's values and results as CSV."
)
@json_option
def q(
    ids: tuple[str, ...],
    everyone: bool,
    user: str | None,
    queue: str | None,
    name: str | None,
    status: list[str] | None,
    cause: str | None,
    since: float | None,
    limit: int | None,
    as_csv: bool,
    as_json: bool,
) -> None:
    """List your job clusters, with those that ended lately. With an ID, list its jobs.

    \b
    Examples:
      clustermgr q
      clustermgr q --all --queue gpu
      clustermgr q --since 7d --name train --status failed
      clustermgr q 12 --status failed --json
      clustermgr q 12 --csv > results.csv
    """
    connection = Connection.configured()
    filters = {"queue": queue, "status": ",".join(status) if status else None, "owner": user}
    filters["name"] = name
    if as_csv:
        if as_json or limit:
            raise BadInput("--csv goes with neither --json nor --limit.")
        _print_csv(connection, select(connection, ids), {**filters, "cause": cause})
        return
    if ids:
        ranges = select(connection, ids)
        for jobs in ranges:
            cluster_of(connection, jobs)
        rows = (row for jobs in ranges for row in rows_of(connection, jobs, cause=cause, **filters))
        if as_json:
            print_json_list(islice(rows, limit))
        else:
            print_jobs(rows, limit or ROWS_SHOWN)
        return

    if cause is not None:
        raise BadInput(
            "--cause picks jobs of a job cluster. Give its id: clustermgr q 12 --cause ..."
        )
    filters["owner"] = user or (None if everyone else "me")
    window = 86400 if since is None else min(since, MAX_SECONDS)
    if as_json:
        print_json(_clusters(connection, filters, window, limit, limit)[0])
        return
    most = limit or ROWS_SHOWN
    most_ended = ENDED_SHOWN if limit is None and since is None else most
    clusters, has_more = _clusters(connection, filters, window, most, most_ended)
    if clusters:
        _print_clusters(clusters, with_owner=everyone)
    else:
        which = "matching job clusters" if user or queue or name or status else "job clusters"
        notice(f"No {which} are live, or ended in the last {format_duration(window)}.")
        notice("--since looks further back, and --all shows everyone's.", "dim")
    if has_more:
        notice("There are more: see --limit and --since.", "dim")


def _print_csv(connection: Connection, ranges: list[JobRange], filters: dict[str, Any]) -> None:
    if len({jobs.cluster for jobs in ranges}) != 1:
        raise BadInput("--csv needs one job cluster, whose values are its columns: q 12 --csv.")
    for jobs in ranges:
        cluster_of(connection, jobs)
    connection.require_current("--csv")
    query = filters | {"ids": ",".join(map(str, ranges))}
    with connection.stream("GET", f"job-clusters/{jobs.cluster}/csv/", query=query) as (_, chunks):
        for chunk in chunks:
            write_bytes(chunk)


def _clusters(
    connection: Connection,
    filters: dict[str, Any],
    window: float,
    most: int | None,
    most_ended: int | None,
) -> tuple[list[Row], bool]:
    """Live job clusters come before ended ones, and the last to end before the rest."""

    def read(count: int | None, **query: Any) -> list[Row]:
        page_size = min(count + 1, PAGE_SIZE) if count else PAGE_SIZE
        rows = connection.listing("job-clusters/", page_size=page_size, **filters, **query)
        return list(islice(rows, count and count + 1))

    live = read(most, live=True)
    # The list is by id, and a long job cluster that has just ended may be far down it.
    start = datetime.now(UTC) - timedelta(seconds=window)
    ended = read(most_ended and max(most_ended, 200), ended_after=start.isoformat())
    ended.sort(key=lambda row: datetime.fromisoformat(row["ended_at"]), reverse=True)
    chosen = {row["id"]: row for row in (live + ended[:most_ended])[:most]}
    has_more = len(chosen) < len({row["id"] for row in live + ended})
    return [chosen[id] for id in sorted(chosen)], has_more


def _print_clusters(clusters: list[Row], *, with_owner: bool) -> None:
    statuses = [
        status
        for status in wording.STATUS_STYLES
        if status not in _ONLY_IF_ANY or any(row["counts"][status] for row in clusters)
    ]
    columns: dict[str, list[object]] = {
        ">ID": [row["id"] for row in clusters],
        "NAME": [_name(row) for row in clusters],
    }
    if with_owner:
        columns["OWNER"] = [row["owner"] for row in clusters]
    if any(wording.queues_of(row) != "default" for row in clusters):
        columns["QUEUE"] = [wording.queues_of(row) for row in clusters]
    columns["SUBMITTED"] = [wording.relative(row["submitted_at"]) for row in clusters]
    for status in statuses:
        counts = (row["counts"][status] for row in clusters)
        style = wording.STATUS_STYLES[status]
        columns[f">{status}"] = [Styled(f"{n:,}" if n else None, style) for n in counts]
    columns[">TOTAL"] = [f"{row['size']:,}" for row in clusters]
    print_table([*columns], zip(*columns.values(), strict=True), cut="NAME")


def _name(cluster: Row) -> Styled:
    name = cluster["name"] + (" (DAG)" if cluster.get("is_dag") else "")
    return Styled(name, "dim" if cluster["ended_at"] else None)


def print_jobs(rows: Iterable[Row], most: int = ROWS_SHOWN) -> None:
    remaining: Iterator[Row] = iter(rows)
    jobs = list(islice(remaining, most))
    if not jobs:
        notice("No jobs match.")
        return
    width = 7 if any(job["values"] for job in jobs) else 6
    headers = ["ID", "STATUS", "RESULT", ">TIME", ">MEMORY", "NODE", "VALUES"][:width]
    print_table(headers, (_job_cells(job)[:width] for job in jobs), cut=headers[-1])
    if next(remaining, None):
        notice("There are more: see --limit and --status.", "dim")


def _job_cells(job: Row) -> list[object]:
    return [
        job["id"],
        wording.styled_status(job["status"]),
        wording.result(job) if job["status"] in ENDED else None,
        wording.run_time(job),
        format_size(job["peak_memory_mib"]) if job["peak_memory_mib"] else None,
        job["node"],
        wording.sweep_values(job["values"]),
    ]
