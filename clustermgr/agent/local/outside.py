"""Memory and GPUs that people hold outside clustermgr, say from an ssh session."""

import os
from collections import defaultdict
from contextlib import suppress
from typing import NamedTuple

import psutil

from clustermgr.agent.keeper import processes
from clustermgr.agent.local.identity import account_name
from clustermgr.core.messages import OutsideUse

# An account that holds less than this is the machine's own housekeeping, or just a shell.
NOTABLE_MIB = 1024
SMALLEST_PROCESS_BYTES = 32 * 2**20
STEP_MIB = 256  # each change is news for the scheduler, so small ones are rounded away


class Holder(NamedTuple):
    account: str
    program: str
    memory_mib: float
    gpus: list[int]


def outside_use(
    keeper: int, capacity_mib: int, gpu_holders: dict[int, list[int]]
) -> list[OutsideUse]:
    memory = psutil.virtual_memory()
    # Memory that the node does not offer to jobs is there for others to use.
    spare_mib = max(0, memory.total // 2**20 - capacity_mib)
    used_mib = (memory.total - memory.available) // 2**20
    if not gpu_holders and used_mib < max(spare_mib, NOTABLE_MIB):
        return []
    table = processes.Table()
    ours = set(table.trees([keeper, os.getpid()]))
    # NVML also names processes that have just ended, or that are in another PID namespace.
    others = table.processes.keys() - ours
    holders = (
        _holder(pid, gpu_holders.get(pid, []))
        for pid in others
        if pid in gpu_holders or table.processes[pid].resident_bytes >= SMALLEST_PROCESS_BYTES
    )
    return summarise([holder for holder in holders if holder], spare_mib)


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
