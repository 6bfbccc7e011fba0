"""Memory and GPUs that people hold outside clustermgr, say from an ssh session."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

import psutil

from clustermgr.agent.local.gpus.cards import Reading
from clustermgr.agent.local.identity import account_name
from clustermgr.core import processes
from clustermgr.core.messages import OutsideUse

# An account that holds less than this is the machine's own housekeeping, or just a shell.
NOTABLE_MIB = 1024
SMALLEST_PROCESS_BYTES = 32 * 2**20
RESCAN_MIB, RESCAN_SECONDS = 512, 120
STEP_MIB = 256  # each change is news for the scheduler, so small ones are rounded away
# They count as computing, since they encode or draw with the GPU, and they never end.
DESKTOP_PROGRAMS = (
    *("gnome-remote-desktop-daemon", "gnome-shell", "kwin_wayland", "kwin_x11", "krdpserver"),
    *("Xorg", "Xwayland", "snapd-desktop-integration", "nxnode.bin", "rustdesk", "sunshine"),
)
UNSEEN = "someone"  # the account of a process that we cannot see
_NAME_LENGTH = 15  # all that the kernel keeps of a program's name


class Holder(NamedTuple):
    account: str
    program: str
    memory_mib: float
    gpus: list[int]


class GpuOutsiders:
    """Sorts the processes that the GPUs' driver names."""

    def __init__(self, ignored_programs: Collection[str]) -> None:
        names = map(os.path.basename, (*DESKTOP_PROGRAMS, *ignored_programs))
        self._ignored = {name[:_NAME_LENGTH] for name in names}
        self._unseen: set[int] = set()

    def look(
        self, readings: Mapping[int, Reading], held: Collection[int]
    ) -> tuple[dict[int, list[int]], list[OutsideUse]]:
        """The cards of each process that counts, and the use by those that we cannot see.

        An agent in a container is given the host's pids. On a card that a job holds, such a
        process may be the job's. Elsewhere it counts if it lasts, and is larger than a desktop.
        """
        holders, unseen = defaultdict(list), defaultdict(list)
        for card, reading in readings.items():
            for pid, mib in reading.process_mib.items():
                if processes.read(pid):
                    if processes.name(pid) not in self._ignored:
                        holders[pid].append(card)
                elif card not in held and (mib is None or mib >= NOTABLE_MIB):
                    unseen[pid].append(card)
        cards = sorted({card for pid in self._unseen & unseen.keys() for card in unseen[pid]})
        self._unseen = set(unseen)
        use = OutsideUse(UNSEEN, "a process that the agent cannot see", gpus=cards)
        return holders, [use] if cards else []


class Outside:
    """Reading every process is the costliest thing that an idle agent does, so it is rationed."""

    def __init__(self, capacity_mib: int) -> None:
        # Memory that the node does not offer to jobs is there for others to use.
        self._spare_mib = max(0, psutil.virtual_memory().total // 2**20 - capacity_mib)
        self._uses: list[OutsideUse] = []
        self._used_mib, self._scanned_at = 0, -math.inf
        self._gpu_holders: dict[int, list[int]] = {}

    def look(
        self, keepers: Collection[int], used_mib: int, gpu_holders: dict[int, list[int]]
    ) -> list[OutsideUse]:
        if not gpu_holders and used_mib < max(self._spare_mib, NOTABLE_MIB):
            self._scanned_at = -math.inf
            return []
        moved = abs(used_mib - self._used_mib) >= RESCAN_MIB or gpu_holders != self._gpu_holders
        if moved or time.monotonic() > self._scanned_at + RESCAN_SECONDS:
            self._uses = summarise(_holders(keepers, gpu_holders), self._spare_mib)
            self._used_mib, self._gpu_holders = used_mib, gpu_holders
            self._scanned_at = time.monotonic()
        return self._uses


def _holders(keepers: Collection[int], gpu_holders: dict[int, list[int]]) -> list[Holder]:
    table = processes.Table()
    others = table.processes.keys() - table.trees([*keepers, os.getpid()])
    holders = (
        _holder(pid, gpu_holders.get(pid, []))
        for pid in others
        if pid in gpu_holders or table.processes[pid].resident_bytes >= SMALLEST_PROCESS_BYTES
    )
    return [holder for holder in holders if holder]


def _holder(pid: int, gpus: list[int]) -> Holder | None:
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        memory = process.memory_info()
        # Mapped files can be dropped at need, so only what is private counts.
        private_mib = (memory.rss - memory.shared) / 2**20
        program = process.name().encode(errors="replace").decode()
        return Holder(account_name(process.uids().real), program, private_mib, gpus)
    return None


def summarise(holders: list[Holder], spare_mib: int) -> list[OutsideUse]:
    """One entry per account, naming its largest program."""
    by_account = defaultdict(list)
    for holder in holders:
        by_account[holder.account].append(holder)
    uses = []
    for account, held in sorted(by_account.items()):
        total_mib = round(sum(holder.memory_mib for holder in held))
        absorbed_mib = min(spare_mib, total_mib) if total_mib >= NOTABLE_MIB else total_mib
        spare_mib = max(0, spare_mib - total_mib)
        use = OutsideUse(
            account,
            program=max(held, key=lambda holder: (len(holder.gpus), holder.memory_mib)).program,
            memory_mib=round((total_mib - absorbed_mib) / STEP_MIB) * STEP_MIB,
            gpus=sorted({index for holder in held for index in holder.gpus}),
        )
        if use.memory_mib or use.gpus:
            uses.append(use)
    return uses
