"""What is still running when a job's first process has ended, as `gzip` is after `> >(gzip)`."""

import os
from collections import Counter

from clustermgr.core import processes

FINISH_SECONDS = 10
LONGEST_FINISH_SECONDS = 30  # for those that are still computing, and so are hardly daemons
LOOK_SECONDS, BUSY_CPU_SECONDS = 2.0, 0.1
MOST_NAMED = 10

WAITING = (
    f"it has exited, and what it left running gets {FINISH_SECONDS}s to finish, "
    f"or {LONGEST_FINISH_SECONDS}s if it is computing"
)
CUT_OFF = (
    "The job left processes running in its image, which Apptainer can take away as soon as the "
    "job exits. Anything still being written may be incomplete. Have the job wait for them."
)
_UNMOUNT_SECONDS = 1.0  # Apptainer ends up to this long after it has taken the image away


class Leftovers:
    def __init__(self, since: float) -> None:
        self._since = since
        self.due_at = since + FINISH_SECONDS - LOOK_SECONDS
        self._cpu_seconds: dict[int, float] | None = None

    def have_had_their_time(self, pids: list[int], now: float) -> bool:
        before, self.due_at = self._cpu_seconds, now + LOOK_SECONDS
        self._cpu_seconds = {
            pid: process.cpu_seconds for pid in pids if (process := processes.read(pid))
        }
        if before is None:
            return False
        used = sum(seconds - before.get(pid, 0) for pid, seconds in self._cpu_seconds.items())
        return used < BUSY_CPU_SECONDS or now >= self._since + LONGEST_FINISH_SECONDS


def were_cut_off(command: list[str], exited_at: float, last_orphan_at: float) -> bool:
    in_image = os.path.basename(command[0]) in ("apptainer", "singularity")
    return last_orphan_at > exited_at - _UNMOUNT_SECONDS and in_image


def note_of_stopping(programs: list[str], after_seconds: float) -> str:
    counts = Counter(programs)
    named = [
        f'"{name}"' if count == 1 else f'"{name}" ({count} processes)'
        for name, count in counts.most_common(MOST_NAMED)
    ]
    if len(counts) > MOST_NAMED:
        named.append(f"{len(counts) - MOST_NAMED} more")
    return (
        f"What the job left running was killed {after_seconds:.0f}s after it exited: "
        f"{', '.join(named)}. Anything still being written may be incomplete. "
        "Have the job wait for what it starts, or stop it."
    )
