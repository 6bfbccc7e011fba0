"""sacct: jobs past and present, each followed by the step in which its script ran."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime
from itertools import chain, compress
from typing import NamedTuple

import msgspec

from clustermgr.client.connection import Connection, Row
from clustermgr.core.briefs import Part
from clustermgr.core.errors import BadInput
from clustermgr.dialects.slurm import ids, records, times
from clustermgr.dialects.slurm.arguments import Syntax, items
from clustermgr.dialects.slurm.commands import Failure
from clustermgr.dialects.slurm.queries import layouts, narrowing, sacct_fields
from clustermgr.dialects.slurm.records import Job

SYNTAX = Syntax(
    "sacct",
    """A,account,accounts+ X,allocations a,allusers L,allclusters b,brief M,clusters,cluster=
    delimiter= D,duplicates E,endtime= o,format,fields+ e,helpformat j,jobs+ local l,long name+
    noconvert n,noheader N,nodelist= p,parsable P,parsable2 r,partition+ q,qos+ S,starttime=
    s,state+ T,truncate u,user,uid+ units= v,verbose W,wckey,wckeys+ federation""",
)
_DEFAULT = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
_FORMATS = {
    "brief": "JobID,State,ExitCode",
    "long": """JobID JobIDRaw JobName Partition MaxVMSize MaxVMSizeNode MaxVMSizeTask AveVMSize
        MaxRSS MaxRSSNode MaxRSSTask AveRSS MaxPages MaxPagesNode MaxPagesTask AvePages MinCPU
        MinCPUNode MinCPUTask AveCPU NTasks AllocCPUS Elapsed State ExitCode AveCPUFreq
        ReqCPUFreqMin ReqCPUFreqMax ReqCPUFreqGov ReqMem ConsumedEnergy MaxDiskRead MaxDiskReadNode
        MaxDiskReadTask AveDiskRead MaxDiskWrite MaxDiskWriteNode MaxDiskWriteTask AveDiskWrite
        ReqTRES AllocTRES TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask
        TRESUsageInMin TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutMax
        TRESUsageOutMaxNode TRESUsageOutMaxTask TRESUsageOutAve TRESUsageOutTot""",
}


class Window(NamedTuple):
    start: int
    end: float

    def holds(self, job: Job, states: Collection[str]) -> bool:
        """With states, whether it was in one of them at some time within."""
        submitted, started, ended = job.of.submitted_at, job.started_at, job.ended_at
        if not states:
            return self._meets(submitted, ended)
        return (
            ("PENDING" in states and self._meets(submitted, started or ended))
            or ("RUNNING" in states and started is not None and self._meets(started, ended))
            or (job.state in states and ended is not None and self._meets(ended, ended))
        )

    def _meets(self, first: int, last: int | None) -> bool:
        return first <= self.end and (last is None or last >= self.start)

    def truncate(self, job: Job) -> None:
        if job.started_at:
            last = int(min(job.ended_at or time.time(), self.end))
            job.started_at = min(max(job.started_at, self.start), last)
            job.ended_at, job.run_seconds = last, last - job.started_at


def main(arguments: list[str]) -> int:
    options, words = SYNTAX.read(arguments, mixed=True)
    if words:
        raise BadInput(f"Unknown arguments: {' '.join(words)}")
    unit = options.get("units", "M" * ("noconvert" in options)).upper()
    if unit not in ("", *"KMGTP"):
        raise BadInput(f"Invalid unit type '{unit}'. Possible options are 'KMGTP'")
    fields, of_step = sacct_fields.fields(unit)
    if "helpformat" in options:
        titles = [f"{field.title:19}" for field in fields.values()]
        print("\n".join(" ".join(titles[at : at + 4]) for at in range(0, len(titles), 4)))
        return 0
    columns = _columns(options, fields)
    try:
        named = ids.parse(options.get("jobs", ""))
    except ids.InvalidId as error:
        raise Failure(f"sacct: fatal: Bad job/step specified: {error.text}") from None
    jobs = _jobs(options, named, layouts.parts_of(column.field for column in columns))

    whole = {each.cluster for each in named if not each.step}
    batch = whole | {each.cluster for each in named if each.step == "batch"}
    shown = []  # for each job, whether its own line is, and whether its step's
    for job in jobs:
        has_step = "allocations" not in options and sacct_fields.has_started(job)
        shown += [
            not named or job.of.cluster in whole,
            has_step and (not named or job.of.cluster in batch),
        ]
    has_steps = any(shown[1::2])

    def cells(field: layouts.Field) -> Iterator[object]:
        own = list(map(field.value, jobs))
        steps = map(of_step[field.title], jobs) if has_steps and field.title in of_step else own
        return compress(chain.from_iterable(zip(own, steps, strict=True)), shown)

    layouts.print_report(columns, [cells(column.field) for column in columns], options)
    return 0


def _columns(
    options: Mapping[str, str], fields: Mapping[str, layouts.Field]
) -> list[layouts.Column]:
    texts = [_FORMATS.get(name, options[name]) for name in options if name in (*_FORMATS, "format")]
    text = ",".join(" ".join(texts).split()) or os.environ.get("SACCT_FORMAT") or _DEFAULT
    try:
        return layouts.report_columns(",".join(fields) if text.upper() == "ALL" else text, fields)
    except KeyError as error:
        raise BadInput(f'Invalid field requested: "{error.args[0]}"') from None


def _jobs(options: Mapping[str, str], named: list[ids.Id], parts: set[Part]) -> list[Job]:
    states = set()
    for word in items(options.get("state", "")):
        if not (state := records.state_named(word)):
            raise Failure(f"sacct: fatal: unrecognized job state value '{word}'")
        states.add(state)
    if states & {"PENDING", "RUNNING"} or "truncate" in options:
        parts.add("attempts")
    window, connection = _window(options), Connection.configured()
    users = [] if "allusers" in options else items(options.get("user", "" if named else "me"))
    jobs = records.read(
        connection,
        named,
        users=users,
        names=items(options.get("name", "")),
        since=window.start,
        parts=parts | narrowing.parts_for(options),
    )
    if not jobs and "user" in options and (name := records.unknown_user(connection, users)):
        raise BadInput(f"Invalid user id: {name}")
    if "duplicates" in options:
        jobs = list(_with_earlier_runs(connection, jobs))
    jobs = narrowing.apply([job for job in jobs if window.holds(job, states)], options)
    if "truncate" in options:
        for job in jobs:
            window.truncate(job)
    return jobs


def _window(options: Mapping[str, str]) -> Window:
    """Slurm's defaults, which depend on whether ids and states are given."""
    is_an_instant = "state" in options and "jobs" not in options
    first = "1970-01-02" if "jobs" in options else "now" if is_an_instant else "today"
    last = options.get("endtime") or (options.get("starttime") if is_an_instant else None)
    try:
        start = times.parse_moment(options.get("starttime", first), past=True)
        # The server's clock may be ahead of this one.
        end = float("inf") if last in (None, "now") else times.parse_moment(str(last), past=True)
    except BadInput as error:
        raise Failure(str(error)) from None
    if start > end:
        moments = times.moment(start), times.moment(end)
        raise BadInput("Start time ({}) requested is after end time ({}).".format(*moments))
    return Window(start, end)


def _with_earlier_runs(connection: Connection, jobs: list[Job]) -> Iterator[Job]:
    runs = defaultdict[str, list[Row]](list)
    containers = defaultdict[tuple[str, int], list[Row]](list)
    for cluster in {job.of.cluster for job in jobs if job.restarts}:
        query = {"cluster": cluster, "live": False, "page_size": 10_000}
        for container in connection.listing("containers/", **query):
            containers[container["job"], container["attempt"]].append(container)
        for attempt in connection.listing("attempts/", **query):
            runs[attempt["job"]].insert(0, attempt)
    for job in jobs:
        for one in job.each() if job.restarts else [job]:
            key = f"{one.of.cluster}.{one.index}"
            for run in runs[key]:
                if run["started_at"] and run["number"] <= one.restarts:
                    yield _earlier(one, run, containers[key, run["number"]])
            yield one


def _earlier(job: Job, run: Row, containers: list[Row]) -> Job:
    started, ended = (
        datetime.fromisoformat(run[at]).timestamp() for at in ("started_at", "ended_at")
    )
    containers = sorted(containers, key=lambda container: container["rank"])
    was_asked = run["stop"] == "hold" or (run["stop_reason"] or "").startswith("Requeued by")
    return msgspec.structs.replace(
        job,
        state="REQUEUED" if was_asked else records.FAILURES.get(run["ending"], "REQUEUED"),
        attempt_count=run["number"],
        ending=run["ending"],
        started_at=int(started),
        ended_at=int(ended),
        run_seconds=int(ended - started),
        nodes=[each["machine"] or each["node"] for each in containers],
        cpu_seconds=sum(each["cpu_seconds"] for each in containers),
        peak_memory_mib=max((each["peak_memory_mib"] for each in containers), default=None),
        exit_code=None,
        signal=None,
    )
