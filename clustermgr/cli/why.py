from collections import defaultdict

import click

from clustermgr.cli import wording
from clustermgr.cli.options import json_option
from clustermgr.cli.output import print_json, say
from clustermgr.cli.selection import cluster_of, ids_argument, indexes_of, select
from clustermgr.client.connection import Connection, Row
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import JobRange, runs
from clustermgr.core.states import Status
from clustermgr.core.units import plural

MAX_JOBS_IN_RANGE = 1000  # each costs a request, unlike the jobs of a whole job cluster
_STYLES = {
    "failed": "red",
    "held": "yellow",
    "completed": "green",
    "running": "cyan",
    "note": "yellow",
}


@click.command()
@ids_argument
@json_option
def why(ids: tuple[str, ...], as_json: bool) -> None:
    """Say why jobs wait, in the scheduler's own numbers, or how they ended and what to do.

    \b
    Examples:
      clustermgr why 12
      clustermgr why 12.3
    """
    connection = Connection.configured()
    reasons: list[Row] = []
    for jobs in select(connection, ids):
        cluster = cluster_of(connection, jobs)
        if jobs.first is None and cluster["size"] > 1:
            reasons += _of_cluster(connection, cluster)
        else:
            reasons += _of_jobs(connection, jobs.cluster, indexes_of(jobs, cluster))
    if as_json:
        print_json(reasons)
        return
    for reason in reasons:
        subject = reason["ids"]
        if reason["count"] > 1 or "." not in subject:
            subject += f" ({plural(reason['count'], 'job')})"
        say(f"{subject}: {wording.reason(reason)}", _STYLES.get(reason["code"]))


def _of_cluster(connection: Connection, cluster: Row) -> list[Row]:
    path, whole = f"job-clusters/{cluster['id']}/", str(cluster["id"])
    reasons = [{"ids": whole, **reason} for reason in connection.get(f"{path}why/")["results"]]
    has_summary = cluster["counts"][Status.FAILED] or cluster.get("has_notes")
    summary = connection.get(f"{path}summary/") if has_summary else {}

    def about(group: Row, code: str, text: str) -> Row:
        ids = whole if group["more_ids"] else ",".join(group["ids"]) or whole
        return _reason(ids, group["jobs"], code, text)

    for failure in summary.get("failures", ()):
        reasons.append(about(failure, "failed", f"{failure['cause']} {failure['advice']}"))
    for status in (Status.RUNNING, Status.COMPLETED, Status.REMOVED):
        code = status.lower()
        explained = sum(reason["count"] for reason in reasons if reason["code"] == code)
        if (count := cluster["counts"][status] - explained) > 0:
            reasons.append(_reason(whole, count, code, f"{status.capitalize()}."))
    return reasons + [about(note, "note", note["text"]) for note in summary.get("notes", ())]


def _of_jobs(connection: Connection, cluster_id: int, indexes: range) -> list[Row]:
    if len(indexes) > MAX_JOBS_IN_RANGE:
        raise BadInput(
            f"That range has {len(indexes):,} jobs. Name {MAX_JOBS_IN_RANGE:,} at most, "
            f"or the whole job cluster: `clustermgr why {cluster_id}`."
        )
    alike = defaultdict(list)
    for index in indexes:
        reason = connection.get(f"applications/{cluster_id}.{index}/why/")
        alike[reason["code"], reason["text"], reason["expected_start"]].append(index)
        for text in reason.get("notes") or ():
            alike["note", text, None].append(index)
    return [
        _reason(",".join(str(JobRange(cluster_id, *run)) for run in runs(same)), len(same), *key)
        for key, same in alike.items()
    ]


def _reason(ids: str, count: int, code: str, text: str, expected_start: str | None = None) -> Row:
    return {
        "ids": ids,
        "count": count,
        "code": code,
        "text": text,
        "expected_start": expected_start,
    }
