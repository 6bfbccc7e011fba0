"""What a job's ad in the pool says of its container."""

from enum import IntEnum

from msgspec import Struct

from clustermgr.core.messages import Report
from clustermgr.core.states import Ending

SPOOLING = 16
_ENDING_OF_HOLD = {
    6: Ending.CANNOT_START,
    12: Ending.TRANSFER_FAILED,
    13: Ending.TRANSFER_FAILED,
    47: Ending.OUT_OF_TIME,
}
# By code and subcode: 21 is the machine's policy, and 34 the starter's, which once had no subcode.
_ENDING_OF_LIMIT = {
    (21, 102): Ending.OUT_OF_MEMORY,
    (34, 102): Ending.OUT_OF_MEMORY,
    (34, 0): Ending.OUT_OF_MEMORY,
    (21, 104): Ending.OUT_OF_DISK,
    (34, 104): Ending.OUT_OF_DISK,
}


class JobStatus(IntEnum):
    IDLE = 1
    RUNNING = 2
    REMOVED = 3
    COMPLETED = 4
    HELD = 5


class JobAd(Struct, kw_only=True, rename="pascal"):
    clustermgr_container: int
    job_status: int
    num_job_starts: int = 0
    hold_reason_code: int = 0
    hold_reason_sub_code: int = 0
    stage_in_finish: int = 0
    hold_reason: str = ""
    remove_reason: str = ""
    last_rej_match_reason: str = ""
    job_current_start_date: int = 0
    completion_date: int = 0
    exit_by_signal: bool = False
    exit_code: int | None = None
    exit_signal: int | None = None
    remote_user_cpu: float = 0
    remote_sys_cpu: float = 0
    resident_set_size: int = 0  # KiB
    remote_host: str = ""
    last_remote_host: str = ""

    @property
    def is_spooling(self) -> bool:
        return self.job_status == JobStatus.HELD and self.hold_reason_code == SPOOLING

    @property
    def has_been_spooled(self) -> bool:
        """If not, and it was removed, it is a copy that the agent withdrew."""
        return bool(self.stage_in_finish)

    def report(self) -> Report:
        """An ending here other than EXITED holds only once the job has left the pool's queue."""
        report = Report(self.clustermgr_container)
        if self.job_status in (JobStatus.RUNNING, JobStatus.COMPLETED) or self.num_job_starts:
            report.started_at = self.job_current_start_date or None
            report.machine = (self.remote_host or self.last_remote_host).rpartition("@")[2]
        match self.job_status:
            case JobStatus.COMPLETED:
                report.ending, report.ended_at = Ending.EXITED, self.completion_date or None
                if self.exit_by_signal:
                    report.signal = self.exit_signal
                else:
                    report.exit_code = self.exit_code
            case JobStatus.REMOVED:
                report.ending, report.message = Ending.REMOVED_OUTSIDE, self.remove_reason
            case JobStatus.HELD if not self.is_spooling:
                report.ending = _ENDING_OF_HOLD.get(self.hold_reason_code, Ending.HELD_OUTSIDE)
                codes = (self.hold_reason_code, self.hold_reason_sub_code)
                report.ending = _ENDING_OF_LIMIT.get(codes, report.ending)
                report.message = self.hold_reason
            case JobStatus.IDLE if self.num_job_starts:
                report.ending, report.message = Ending.EVICTED, f"it lost {report.machine}"
            case JobStatus.IDLE | JobStatus.HELD:
                why = self.last_rej_match_reason.strip()
                report.message = "waiting in the HTCondor pool" + (f": {why}" if why else "")
        if report.ending:
            report.cpu_seconds = self.remote_user_cpu + self.remote_sys_cpu
            report.peak_memory_mib = -(-self.resident_set_size // 1024)
        return report
