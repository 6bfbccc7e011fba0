"""squeue: the jobs that wait or run, and those that have just ended."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any

from clustermgr.client.connection import Connection
from clustermgr.core.briefs import Part
from clustermgr.core.errors import BadInput
from clustermgr.dialects.slurm import commands, ids, records
from clustermgr.dialects.slurm.arguments import Syntax, items
from clustermgr.dialects.slurm.queries import job_fields, layouts, narrowing
from clustermgr.dialects.slurm.queries.layouts import Column, Field
from clustermgr.dialects.slurm.records import Job

SYNTAX = Syntax(
    "squeue",
    """A,account,accounts= a,all r,array array-unique M,clusters,cluster= o,format= O,Format= hide
    i,iterate= j,jobs,job= L,licenses= local l,long me n,name= noconvert h,noheader
    w,nodelist,node,nodes= p,partition,partitions= P,priority q,qos= R,reservation= S,sort= start
    t,states,state= s,steps? u,user,users= v,verbose federation sibling""",
)
_FROM_VARIABLES = {"ACCOUNT": "account", "ARRAY": "array", "NAMES": "name", "QOS": "qos"}
_FROM_VARIABLES |= {"PARTITION": "partition", "SORT": "sort", "STATES": "states", "USERS": "user"}
_FORMATS = {
    "": "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "steps": "%.15i %.8j %.9P %.8u %.9M %N",
}
_OF_A_STEP = {
    "i": Field("STEPID", lambda job: f"{job.id}.batch"),
    "j": Field("NAME", layouts.always("batch")),
}
_LIVE = {"PENDING", "RUNNING", "COMPLETING"}
_NEVER = 2**62
# Where the order of the text is not the order of the thing.
_SORT_KEYS: dict[str, Callable[[Job], Any]] = {
    "i": attrgetter("of.cluster", "index"),
    "K": attrgetter("array_index"),
    "l": lambda job: job.of.time_limit_seconds or _NEVER,
    "L": lambda job: (job.of.time_limit_seconds or _NEVER) - job.run_seconds,
    "M": attrgetter("run_seconds"),
    "m": attrgetter("of.memory_mib"),
    "p": attrgetter("priority"),
    "S": lambda job: job.start or _NEVER,
    "e": lambda job: job.end or _NEVER,
    "V": attrgetter("of.submitted_at"),
}


def main(arguments: list[str]) -> int:
    flags, words = SYNTAX.read(arguments, mixed=True)
    if "steps" in flags and (steps := flags["steps"] or (words and words.pop())):
        flags["jobs"] = steps
    if words:
        raise BadInput(f"Unrecognized option: {words[0]}")
    variables = {name: os.environ.get(f"SQUEUE_{key}") for key, name in _FROM_VARIABLES.items()}
    options = {name: value for name, value in variables.items() if value} | flags
    if "start" in options:
        options = {"states": "PD", "sort": "S"} | options
    connection, columns = Connection.configured(), _columns(options)

    def show() -> None:
        jobs = _jobs(connection, options, layouts.parts_of(column.field for column in columns))
        if {"long", "iterate"} & options.keys() and "noheader" not in options:
            print(time.ctime())
        layouts.print_table(columns, jobs, header="noheader" not in options)

    return commands.repeat(show, options.get("iterate"))


def _columns(options: Mapping[str, str]) -> list[Column]:
    def complain(field: str) -> None:
        commands.complain("squeue", f"Invalid job format specification: {field}")

    layout = next((name for name in ("steps", "start", "long") if name in options), "")
    letters, names = options.get("format"), options.get("Format")
    if not (letters or names or layout):
        letters, names = os.environ.get("SQUEUE_FORMAT"), os.environ.get("SQUEUE_FORMAT2")
    if names and not letters:
        return layouts.by_names(names, job_fields.BY_NAME, complain)
    fields = job_fields.BY_LETTER | (_OF_A_STEP if layout == "steps" else {})
    return layouts.by_letters(letters or _FORMATS[layout], fields, complain)


def _jobs(connection: Connection, options: Mapping[str, str], parts: set[Part]) -> list[Job]:
    try:
        named = ids.parse(options.get("jobs", ""))
    except ids.InvalidId as error:
        raise BadInput(f"Invalid job id: {error.text}") from None
    states = {"RUNNING"} if "steps" in options else _states(options.get("states", ""))
    order = items(options.get("sort") or "P,t,-p")
    sorted_by = (job_fields.BY_LETTER.get(key[-1]) for key in order)
    users = ["me"] if "me" in options else items(options.get("user", ""))
    lately = time.time() - records.MIN_JOB_AGE
    jobs = records.read(
        connection,
        named,
        users=users,
        names=items(options.get("name", "")),
        since=lately if states - _LIVE else None,
        parts=parts | layouts.parts_of(filter(None, sorted_by)) | narrowing.parts_for(options),
    )
    if not jobs and (name := records.unknown_user(connection, users)):
        commands.complain("squeue", f"Invalid user: {name}\n")
    # Loops wait for this error, which comes once a job has been over for a while.
    if not jobs and len(named) == 1 and not _is_known(connection, named[0].cluster, lately):
        raise commands.Failure("slurm_load_jobs error: Invalid job id specified")
    jobs = narrowing.apply([job for job in jobs if job.live_state in states], options)
    if "array" in options:
        jobs = [one for job in jobs for one in job.each()]
    for key in reversed(order):
        with suppress(KeyError):
            value = _SORT_KEYS.get(key[-1]) or job_fields.BY_LETTER[key[-1]].value
            jobs.sort(key=value, reverse=key[0] == "-")  # type: ignore[arg-type]
    return jobs


def _is_known(connection: Connection, cluster: int, since: float) -> bool:
    return bool(records.read(connection, [ids.Id("", cluster)], since=since))


def _states(text: str) -> set[str]:
    if text.lower() == "all":
        return set(records.SHORT_STATES)
    states = set()
    for word in items(text):
        if not (state := records.state_named(word)):
            commands.complain("squeue", f"Invalid job state specified: {word}")
            raise BadInput(f"Valid job states include: {','.join(records.SHORT_STATES)}\n")
        states.add(state)
    return states or _LIVE
