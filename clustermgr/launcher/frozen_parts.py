"""Telling a frozen part from one that is busy, or waits for the database.

The main thread of a part wakes every few seconds, even in the middle of a long query or of a
migration. One that never runs, though the kernel would let it, is stopped or deadlocked.
"""

import re
from pathlib import Path

FROZEN_SECONDS = 30
# Of a longer gap between two looks, the rest may be time in which the watcher was stopped too.
LONGEST_GAP_SECONDS = 2


class Stillness:
    """How long one process's main thread has not run."""

    def __init__(self, pid: int, now: float) -> None:
        self._pid, self._looked_at = pid, now
        self._switches = 0
        self._seconds = 0.0

    def seconds(self, now: float) -> float:
        gap, self._looked_at = min(now - self._looked_at, LONGEST_GAP_SECONDS), now
        status = Path(f"/proc/{self._pid}/status").read_text(errors="replace")
        switches = sum(map(int, re.findall(r"voluntary_ctxt_switches:\s*(\d+)", status)))
        # Running, short of CPU, or waiting for a disk: starting again would cure none of those.
        is_working = re.search(r"^State:\s*[RD]", status, re.MULTILINE)
        # Some sandboxes count no switches.
        is_still = switches and switches == self._switches and not is_working
        self._switches, self._seconds = switches, self._seconds + gap if is_still else 0
        return self._seconds
