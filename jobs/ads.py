"""A job as HTCondor's policy expressions see it."""

from clustermgr.core.expressions import Ad
from clustermgr.core.states import Status
from jobs.models import Application

_JOB_STATUS = {
    Status.IDLE: 1,
    Status.RUNNING: 2,
    Status.REMOVED: 3,
    Status.COMPLETED: 4,
    Status.FAILED: 4,
    Status.HELD: 5,
}


def job_ad(job: Application) -> Ad:
    spec, since = job.spec, int(job.state_since.timestamp())
    has_exited = job.exit_code is not None or job.signal is not None
    values = {
        "ClusterId": job.cluster_id,
        "ProcId": job.index,
        "Owner": job.cluster.owner.username,
        "JobStatus": _JOB_STATUS[job.status],
        "QDate": int(job.cluster.submitted_at.timestamp()),
        "EnteredCurrentStatus": since,
        "JobStartDate": int(job.started_at.timestamp()) if job.started_at else None,
        "JobCurrentStartDate": since if job.status is Status.RUNNING else None,
        "NumJobStarts": job.attempt_count,
        "JobRunCount": job.attempt_count,
        "ExitCode": job.exit_code,
        "ExitStatus": job.exit_code,
        "ExitSignal": job.signal,
        "ExitBySignal": job.signal is not None if has_exited else None,
        "HoldReason": job.diagnostics if job.hold_code is not None else None,
        "HoldReasonCode": job.hold_code,
        "HoldReasonSubCode": job.hold_subcode if job.hold_code is not None else None,
        "RemoteWallClockTime": job.run_seconds or 0.0,
        "MemoryUsage": job.peak_memory_mib,
        "ResidentSetSize": job.peak_memory_mib and job.peak_memory_mib * 1024,
        "RequestCpus": spec.cpus,
        "RequestMemory": job.group.memory_mib,
        "RequestGpus": spec.gpus,
        "RequestDisk": spec.disk_mib and spec.disk_mib * 1024,
    }
    return Ad(values, expressions=spec.attributes)
