"""What `sacct` can print of a job, and of the step in which its script ran."""

import time
from collections.abc import Callable
from operator import attrgetter

from clustermgr.dialects.slurm import stored, times
from clustermgr.dialects.slurm.queries import job_fields
from clustermgr.dialects.slurm.queries.layouts import Field, always, memory
from clustermgr.dialects.slurm.records import Job

Value = Callable[[Job], object]
_BLANK = always("")
# All of Slurm's fields, with their widths where those are not 10.
_TITLES = """Account AdminComment:15 AllocCPUS AllocNodes AllocTRES AssocID:7 AveCPU AveCPUFreq
    AveDiskRead:14 AveDiskWrite:14 AvePages AveRSS AveVMSize BlockID:16 Cluster Comment:14
    Constraints:19 ConsumedEnergy:14 ConsumedEnergyRaw:17 Container:19 CPUTime CPUTimeRAW
    DBIndex:-10 DerivedExitCode:15 Elapsed ElapsedRaw Eligible:19 End:19 ExitCode:8 Flags:19 GID:6
    Group:9 JobID:-12 JobIDRaw:-12 JobName Layout:9 MaxDiskRead:12 MaxDiskReadNode:15
    MaxDiskReadTask:15 MaxDiskWrite:12 MaxDiskWriteNode:16 MaxDiskWriteTask:16 MaxPages:8
    MaxPagesNode:12 MaxPagesTask:14 MaxRSS MaxRSSNode MaxRSSTask MaxVMSize MaxVMSizeNode:14
    MaxVMSizeTask:14 McsLabel:12 MinCPU MinCPUNode MinCPUTask NCPUS NNodes:8 NodeList:15 NTasks:8
    Partition Priority QOS QOSRAW:6 Reason:22 ReqCPUFreq ReqCPUFreqGov:13 ReqCPUFreqMax:13
    ReqCPUFreqMin:13 ReqCPUS:8 ReqMem ReqNodes:8 ReqTRES Reservation:20 ReservationId:8 Reserved
    ResvCPU ResvCPURAW Start:19 State Submit:19 SubmitLine:20 Suspended SystemComment:15 SystemCPU
    Timelimit TimelimitRaw TotalCPU TRESUsageInAve:14 TRESUsageInMax:14 TRESUsageInMaxNode:18
    TRESUsageInMaxTask:18 TRESUsageInMin:14 TRESUsageInMinNode:18 TRESUsageInMinTask:18
    TRESUsageInTot:14 TRESUsageOutAve:15 TRESUsageOutMax:15 TRESUsageOutMaxNode:19
    TRESUsageOutMaxTask:19 TRESUsageOutMin:15 TRESUsageOutMinNode:19 TRESUsageOutMinTask:19
    TRESUsageOutTot:15 UID:6 User:9 UserCPU WCKey WCKeyID WorkDir:20"""
_NEED_ATTEMPTS = ("AveCPU", "MaxRSSNode", "NodeList", "Reserved", "Start", "TotalCPU", "UserCPU")
_NEED_SPECS = ("Account", "Comment", "WorkDir")
_OF_THE_JOB_ALONE = """Comment DerivedExitCode Partition Priority QOS Reason ReqMem ReqTRES Reserved
    Timelimit TimelimitRaw User WorkDir"""


def fields(unit: str) -> tuple[dict[str, Field], dict[str, Value]]:
    """By name in lower case, and by title what a step shows. Those without a figure are blank."""
    of_job, widths = _of_a_job(unit), (word.partition(":") for word in _TITLES.split())
    parts = dict.fromkeys(_NEED_ATTEMPTS, "attempts") | dict.fromkeys(_NEED_SPECS, "specs")
    by_name = {
        title.lower(): Field(title, of_job.get(title, _BLANK), parts.get(title), int(width or 10))  # type: ignore[arg-type]
        for title, _, width in widths
    }
    return by_name, dict.fromkeys(_OF_THE_JOB_ALONE.split(), _BLANK) | _of_a_step(unit)


def _of_a_job(unit: str) -> dict[str, Value]:
    def asked(job: Job) -> str:
        return job_fields.pairs(dict(sorted(job_fields.tres(job.of, unit).items())))

    return {
        "Account": job_fields.attribute(stored.ACCOUNT, ""),
        **dict.fromkeys(("AllocCPUS", "NCPUS", "ReqCPUS"), attrgetter("all_cpus")),
        "AllocNodes": lambda job: job.of.nodes * has_started(job),
        "AllocTRES": lambda job: asked(job) * has_started(job),
        "Cluster": always(job_fields.CLUSTER),
        "Comment": job_fields.attribute(stored.COMMENT, ""),
        "CPUTime": lambda job: times.long(job.run_seconds * job.all_cpus),
        "CPUTimeRAW": lambda job: job.run_seconds * job.all_cpus,
        "DerivedExitCode": always("0:0"),
        "Elapsed": lambda job: times.long(job.run_seconds),
        "ElapsedRaw": attrgetter("run_seconds"),
        "Eligible": lambda job: times.moment(job.eligible),
        "End": lambda job: times.moment(job.ended_at),
        "ExitCode": lambda job: "%d:%d" % job.exit,  # noqa: UP031
        "JobID": attrgetter("id"),
        "JobIDRaw": attrgetter("number"),
        "JobName": attrgetter("of.name"),
        **dict.fromkeys(("NNodes", "ReqNodes"), attrgetter("of.nodes")),
        "NodeList": lambda job: job.node_list or "None assigned",
        "Partition": attrgetter("of.partition"),
        "Priority": attrgetter("priority"),
        "QOS": always(job_fields.QOS),
        "Reason": lambda job: job.reason if job.state == "PENDING" else "None",
        "ReqMem": lambda job: memory(job.of.memory_mib * job.of.nodes, unit),
        "ReqTRES": asked,
        "Reserved": _waited,
        "Start": lambda job: times.moment(job.started_at, "None" if job.ended_at else "Unknown"),
        "State": attrgetter("state"),
        "Submit": lambda job: times.moment(job.of.submitted_at),
        **dict.fromkeys(("Suspended", "SystemCPU"), always("00:00:00")),
        "Timelimit": lambda job: _limit(job, times.long),
        "TimelimitRaw": lambda job: _limit(job, lambda seconds: -(-seconds // 60)),
        **dict.fromkeys(("TotalCPU", "UserCPU"), _cpu_time),
        "User": attrgetter("of.owner"),
        "WorkDir": job_fields.folder,
    }


def _of_a_step(unit: str) -> dict[str, Value]:
    def peak(job: Job) -> str:
        is_known = job.ended_at and job.peak_memory_mib is not None
        return memory(job.peak_memory_mib, unit or "K") if is_known else ""

    def given(job: Job) -> str:
        amounts = sorted(job_fields.tres(job.of, unit).items())
        return job_fields.pairs({name: amount for name, amount in amounts if name != "billing"})

    return {
        "JobID": lambda job: f"{job.id}.batch",
        "JobIDRaw": lambda job: f"{job.number}.batch",
        "JobName": always("batch"),
        "State": _state_of_step,
        "ExitCode": lambda job: "%d:%d" % _exit_of_step(job),  # noqa: UP031
        "AllocTRES": given,
        "AveCPU": lambda job: times.long(int(job.cpu_seconds or 0)),
        **dict.fromkeys(("MaxRSS", "AveRSS"), peak),
        "MaxRSSNode": lambda job: (job.nodes or [""])[0],
        "NTasks": always(1),
    }


def has_started(job: Job) -> bool:
    return job.attempt_count > 0 and job.state != "PENDING" and job.ending != "never_started"


def _state_of_step(job: Job) -> str:
    was_killed = job.state in ("TIMEOUT", "PREEMPTED", "NODE_FAIL", "REQUEUED")
    return "CANCELLED" if was_killed or (job.state == "FAILED" and job.signal) else job.state


def _exit_of_step(job: Job) -> tuple[int, int]:
    return (0, job.signal or 15) if _state_of_step(job) == "CANCELLED" else job.exit


def _limit(job: Job, written: Callable[[int], object]) -> object:
    return written(job.of.time_limit_seconds) if job.of.time_limit_seconds else "UNLIMITED"


def _waited(job: Job) -> str:
    return times.long(
        max(int(job.started_at or job.ended_at or time.time()) - job.of.submitted_at, 0)
    )


def _cpu_time(job: Job) -> str:
    """Under an hour it has milliseconds: 01:02.345."""
    seconds, milliseconds = divmod(round((job.cpu_seconds or 0) * 1000), 1000)
    if seconds >= 3600 or not (seconds or milliseconds):
        return times.long(seconds)
    return f"{times.long(seconds)[3:]}.{milliseconds:03}"
