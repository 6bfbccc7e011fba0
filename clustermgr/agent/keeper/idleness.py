"""How long an interactive job has been neither used nor computing."""

from clustermgr.agent.keeper.slot import Slot
from clustermgr.core import processes

LOOK_SECONDS = 10.0
BUSY_CPUS = 0.03  # a notebook's server that only waits uses a tenth of this


class Idleness:
    def __init__(self, slot: Slot, now: float) -> None:
        self._slot = slot
        self._is_in_use = False
        self._since = self._looked_at = now
        self._cpu_seconds = 0.0

    def set_in_use(self, is_in_use: bool, now: float) -> None:
        self._is_in_use, self._since = is_in_use, now

    def has_lasted(self, seconds: int, table: processes.Table, now: float) -> bool:
        elapsed = now - self._looked_at
        if elapsed < min(seconds / 2, LOOK_SECONDS):
            return False
        before, self._cpu_seconds = self._cpu_seconds, self._slot.cpu_seconds(table)
        self._looked_at = now
        if self._is_in_use or self._cpu_seconds - before > BUSY_CPUS * elapsed:
            self._since = now
        return now >= self._since + seconds
