from collections.abc import Callable
from datetime import datetime
from typing import Any

import click

from clustermgr.cli import wording
from clustermgr.cli.options import json_option
from clustermgr.cli.output import (
    Styled,
    print_fields,
    print_json,
    print_json_list,
    print_table,
    printable,
    say,
)
from clustermgr.cli.q import print_jobs
from clustermgr.cli.selection import IDS, cluster_of, rows_of, select
from clustermgr.client import follower
from clustermgr.client.connection import Connection, Row
from clustermgr.client.polling import ENDED, describe_counts
from clustermgr.client.variables import GIT_COMMIT
from clustermgr.core.counts import format_counts
from clustermgr.core.errors import Forbidden
from clustermgr.core.ids import JobRange
from clustermgr.core.placeholders import fill
from clustermgr.core.resources import Resources, asked_for
from clustermgr.core.states import Status
from clustermgr.core.units import format_duration, format_size, plural

EVENTS_SHOWN = 30
_AWAITED = {
    "success": "succeeds",
    "end": "ends",
    "failure": "fails",
    "each": "succeeds, job by job",
}
_SPEC_SHOWN = ("command", "folder", "stdin", "stdout", "stderr", "image")


@click.command()
@click.argument("id", type=IDS)
@json_option
def show(id: str, as_json: bool) -> None:
    """Show a job cluster with its failures by cause, or one job with its history.

    \b
    Examples:
      clustermgr show 12
      clustermgr show 12.3 --json
    """
    connection = Connection.configured()
    ranges = select(connection, [id])
    clusters = [cluster_of(connection, jobs) for jobs in ranges]
    jobs, cluster = ranges[0], clusters[0]
    if len(ranges) > 1 or jobs.first != jobs.last:
        rows = (row for jobs in ranges for row in rows_of(connection, jobs))
        print_json_list(rows) if as_json else print_jobs(rows)
    elif cluster.get("is_dag") and (dag := _private(connection, f"dags/{cluster['id']}/")):
        from clustermgr.cli.dags import print_nodes  # late: few job clusters are DAGs

        if as_json:
            print_json(_read_cluster(connection, cluster) | {"dag": dag})
        else:
            _print_job(_read_job(connection, jobs))
            print_nodes(dag)
    elif jobs.first is None and (as_json or cluster["size"] > 1):
        (print_json if as_json else _print_cluster)(_read_cluster(connection, cluster))
    else:
        (print_json if as_json else _print_job)(_read_job(connection, jobs))


def _private(connection: Connection, path: str) -> Any:
    try:
        return connection.get(path)
    except Forbidden:
        return {}  # someone else's


def _read_cluster(connection: Connection, cluster: Row) -> Row:
    path = f"job-clusters/{cluster['id']}/"
    summary = _private(connection, f"{path}summary/")
    spec = _private(connection, f"{path}spec/")
    return cluster | {
        "folder": spec.get("folder"),
        "commit": spec.get("env", {}).get(GIT_COMMIT),
        "waiting": _private(connection, f"{path}why/").get("results"),
        "failures": summary.get("failures"),
        "measures": summary.get("measures"),
        "notes": summary.get("notes"),
        "use": _use(connection, cluster["id"]),
        "overwritten": follower.overwritten(connection, cluster),
    }


def _read_job(connection: Connection, jobs: JobRange) -> Row:
    path = f"applications/{jobs.cluster}.{jobs.first or 0}/"
    spec = _private(connection, f"{path}spec/")
    return connection.get(path) | {
        **{name: spec.get(name) for name in _SPEC_SHOWN},
        "commit": spec.get("env", {}).get(GIT_COMMIT),
        "why": _private(connection, f"{path}why/") or None,
        "events": connection.get(f"{path}events/")["results"],
        "use": _use(connection, f"{jobs.cluster}.{jobs.first or 0}"),
        "entries": [] if connection.is_outdated else _entries(connection, jobs),
    }


def _use(connection: Connection, id: object) -> Row | None:
    """What was used against what was booked, and what to ask for next time."""
    return None if connection.is_outdated else _private(connection, f"figures/advice/{id}/") or None


def _print_use(use: Row | None) -> None:
    if use and use["rows"]:
        say()
        rows = ([f"  {row['what']}", row["used"], row["booked"]] for row in use["rows"])
        print_table(["", "MOST USED", "BOOKED"], rows)
    _print_advice(use)


def _other_use(use: Row | None) -> dict[str, str]:
    """A job has fields of its own for its time and memory."""
    rows = [row for row in use["rows"] if row["what"] not in ("Time", "Memory")] if use else ()
    return {row["what"]: f"{row['used']} of {row['booked']}" for row in rows}


def _print_advice(use: Row | None) -> None:
    if use and use["options"]:
        say(f"\nNext time: {use['options']}", "bold")
    if use and use["warning"]:
        say(f"\n{printable(use['warning'])}", "yellow")


def _entries(connection: Connection, jobs: JobRange) -> list[Row]:
    """Who has gone into the job, with `attach`, `exec`, `forward` or ssh."""
    return _private(connection, f"tunnels/{jobs.cluster}.{jobs.first or 0}/").get("results", [])


def _print_cluster(cluster: Row) -> None:
    size = plural(cluster["size"], "job")
    say(f"Job cluster {cluster['id']}: {printable(cluster['name'])}, {size}", "bold")
    measures, command, folder = cluster["measures"] or {}, cluster["command"], cluster["folder"]
    after = map(_dependency, cluster["dependencies"])
    print_fields(
        {
            "Jobs": describe_counts(cluster["counts"]),
            "Command": command and wording.command_line(command, unfilled=True),
            "Folder": folder and fill(folder, cluster=cluster["id"], index=0, values={}),
            "Snapshot": _snapshot(cluster["commit"]),
            "Owner": cluster["owner"],
            "Queue": wording.queues_of(cluster),
            "At a time": cluster["max_running"] and f"at most {cluster['max_running']:,}",
            "After": ", ".join(after),
            "Submitted": wording.dated(cluster["submitted_at"]),
            "Ended": wording.dated(cluster["ended_at"]),
            "Run time": _spread(measures, "run_seconds", "time_limit_seconds", format_duration),
            "Peak memory": _spread(measures, "peak_memory_mib", "memory_mib", format_size),
        }
    )
    _print_use(cluster["use"])
    for reason in cluster["waiting"] or ():
        fate = reason["code"] if reason["code"] in ("removed", "held") else "waiting"
        say(f"\n{plural(reason['count'], 'job')} {fate}", "yellow")
        say(f"  {wording.reason(reason)}")
    for failure in cluster["failures"] or ():
        _print_failure(failure, is_one_of_several=len(cluster["failures"]) > 1)
    _print_notes([wording.note(note) for note in cluster["notes"] or ()] + cluster["overwritten"])


def _print_notes(notes: list[str]) -> None:
    if notes:
        say("\nNotes", "yellow")
    for text in notes:
        say(f"  {printable(text)}")


def _dependency(row: Row) -> str:
    jobs = JobRange(row["cluster"], row.get("first"), row.get("last"))
    until = row.get("until") or ("success" if row["needs_success"] else "end")
    return f"{jobs} {_AWAITED[until]}"


def _snapshot(commit: str | None) -> str | None:
    hash, _, dirty = (commit or "").partition("-")
    return commit and f"commit {hash}, {'dirty: with uncommitted changes' if dirty else 'clean'}"


def _spread(measures: Row, used: str, asked: str, format: Callable[[float], str]) -> str | None:
    limit = measures.get(asked) and f"asked for {format(measures[asked])}"
    if not (spread := measures.get(used)):
        return limit
    least, mean, most = (format(spread[key]) for key in ("least", "mean", "most"))
    span = least if least == most else f"{least} to {most}, {mean} on average"
    return f"{span}; {limit or 'no limit'}"


def _print_failure(failure: Row, *, is_one_of_several: bool) -> None:
    say(f"\n{plural(failure['jobs'], 'job')} failed: {wording.id_list(failure, 20)}", "red")
    say(f"  {printable(failure['cause'])}")
    choice = f"--cause {failure['key']}" if "key" in failure else "--status failed"
    examples = [example for example in failure["examples"] if example["values"]]
    print_table(
        ["", ""],
        ([f"    {each['job']}", wording.sweep_values(each["values"])] for each in examples),
    )
    if examples and (more := failure["jobs"] - len(examples)):
        cluster = examples[0]["job"].partition(".")[0]
        say(f"    and {more:,} more: `clustermgr q {cluster} {choice}`", "dim")
    say(f"  {failure['advice']}")
    if is_one_of_several and "key" in failure:
        say(f"  To pick these jobs: {choice}", "dim")


def _print_job(job: Row) -> None:
    say(f"Job {job['id']}: {printable(job['name'])}", "bold")
    request = Resources(job["cpus"], job["memory_mib"], job["gpus"])
    asked = asked_for(request, job.get("gpu_share_mib"), job.get("gpu_model"))
    if job["nodes"] > 1:
        asked += f" on each of {job['nodes']} nodes"
    limit, peak = job["time_limit_seconds"], job["peak_memory_mib"]
    status = wording.styled_status(job["status"])
    if job["status"] in ENDED and (result := wording.result(job)):
        status = Styled(f"{job['status']} ({result})", status.style)
    is_plain = not job["why"] or job["why"]["code"] in ("completed", "running")
    is_idle = job["status"] == Status.IDLE  # then its node is an earlier attempt's
    run_time = wording.run_time(job)
    print_fields(
        {
            "Status": status,
            "Why": None if is_plain else wording.reason(job["why"]),
            "Command": job["command"] and wording.command_line(job["command"]),
            "Values": wording.sweep_values(job["values"]),
            "Folder": job["folder"],
            "Snapshot": _snapshot(job["commit"]),
            "Input": job["stdin"],
            "Output": job["stdout"],
            "Errors": job["stderr"],
            "Image": job["image"],
            "Owner": job["owner"],
            "Queue": wording.short_queue(job["queue"]),
            "Not before": is_idle and wording.dated(job.get("not_before")),
            "May idle": job.get("idle_seconds") and format_duration(job["idle_seconds"]),
            "Priority": job["priority"] or None,
            "Books": asked,
            "Uses": format_counts(job.get("uses", {})),
            "Preemptible": job.get("preemptible") and "yes: it gives way to any ordinary job",
            "Node" if job["nodes"] == 1 else "First node": not is_idle and job["node"],
            "Run time": run_time and run_time + (f" of {format_duration(limit)}" if limit else ""),
            "Time limit": format_duration(limit) if limit and not run_time else None,
            "Peak memory": peak and f"{format_size(peak)} of {format_size(job['memory_mib'])}",
            **_other_use(job["use"]),
            "YARN id": job["yarn_id"],
        }
    )
    _print_advice(job["use"])
    _print_notes(job.get("notes") or [])
    say("\nHistory", "bold")
    happenings = [(event["at"], event["type"], _event_text(event)) for event in job["events"]]
    happenings += [(each["at"], "ENTERED", _entry_text(each)) for each in job["entries"]]
    happenings.sort(key=lambda each: datetime.fromisoformat(each[0]))
    if (earlier := len(happenings) - EVENTS_SHOWN) > 0:
        say(f"  {plural(earlier, 'earlier event')}: see --json", "dim")
    print_table(
        ["", "", ""],
        (
            [Styled(f"  {wording.local_time(at)}", "dim"), kind, text]
            for at, kind, text in happenings[-EVENTS_SHOWN:]
        ),
    )


def _entry_text(entry: Row) -> str:
    times = f", {entry['times']:,} times until {wording.local_time(entry['last_at'])}"
    return f"{entry['user']} {entry['deed']}{times if entry['times'] > 1 else ''}"


def _event_text(event: Row) -> str:
    detail = event["detail"]
    parts = [
        detail.get("attempt") and f"attempt {detail['attempt']}",
        detail.get("node") and f"on {detail['node']}",
    ]
    place = " ".join(filter(None, parts))
    outcome = detail.get("reason") or wording.result(detail)
    return ": ".join(filter(None, [place, outcome]))
