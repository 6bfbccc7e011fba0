"""The ids that commands take: 12, 12.3, 12.3-7, 10-12, YARN ids, and comma lists of them."""

from collections.abc import Iterable, Iterator
from typing import Any

import click
from click.shell_completion import CompletionItem

from clustermgr.cli.options import Parsed
from clustermgr.cli.output import printable
from clustermgr.client.connection import Connection, Row
from clustermgr.core.errors import BadInput, ClusterError, NotFound
from clustermgr.core.ids import JobRange, parse_job_ranges, parse_yarn_id
from clustermgr.core.units import plural

PAGE_SIZE = 1000


class Ids(Parsed):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        try:
            rows = Connection.configured().get("job-clusters/", owner="me", page_size=30)["results"]
        except ClusterError:
            return []
        names = {str(row["id"]): printable(row["name"]) for row in rows}
        return [CompletionItem(id, help=names[id]) for id in names if id.startswith(incomplete)]


def _checked(text: str) -> str:
    if not parse_yarn_id(text):
        parse_job_ranges(text)
    return text


def _cluster_ids(text: str) -> list[int]:
    ranges = parse_job_ranges(text)
    if part := next((jobs for jobs in ranges if jobs.first is not None), None):
        raise BadInput(f"Name a whole job cluster, such as {part.cluster}, and not {part}.")
    return [jobs.cluster for jobs in ranges]


IDS = Ids("id", _checked)
CLUSTER_IDS = Ids("id", _cluster_ids)
JOB_RANGES = Ids("id", parse_job_ranges)
ids_argument = click.argument("ids", type=IDS, nargs=-1, required=True, metavar="ID...")
name_option = click.option("--name", metavar="TEXT", help="Only those whose name holds this.")
cause_option = click.option(
    "--cause", metavar="CAUSE", help="Only jobs that failed so, such as exit-1. `show` lists them."
)


def select(connection: Connection, texts: Iterable[str]) -> list[JobRange]:
    """Only the server knows which job a YARN id stands for."""
    ranges = []
    for text in texts:
        if parse_yarn_id(text):
            job = connection.get(f"applications/{text}/")
            ranges.append(JobRange(job["cluster"], job["index"], job["index"]))
        else:
            ranges += parse_job_ranges(text)
    return list(dict.fromkeys(ranges))


def cluster_of(connection: Connection, jobs: JobRange) -> Row:
    """The job cluster, after checking that it has those jobs."""
    cluster = connection.get(f"job-clusters/{jobs.cluster}/")
    if jobs.last is not None and jobs.last >= cluster["size"]:
        raise NotFound(
            f"There is no job {jobs.cluster}.{jobs.last}: job cluster {jobs.cluster} has "
            f"{plural(cluster['size'], 'job')}, numbered from 0."
        )
    return cluster


def indexes_of(jobs: JobRange, cluster: Row) -> range:
    return range(jobs.first or 0, cluster["size"] if jobs.last is None else jobs.last + 1)


def rows_of(connection: Connection, jobs: JobRange, **filters: Any) -> Iterator[Row]:
    query = {"first": jobs.first, "last": jobs.last, "page_size": PAGE_SIZE, **filters}
    return connection.listing(f"job-clusters/{jobs.cluster}/jobs/", **query)
