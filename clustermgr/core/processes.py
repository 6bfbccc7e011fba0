"""Process trees, read straight from /proc: one pass answers for every job."""

import ctypes
import math
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 15, 36
_libc = ctypes.CDLL(None)


class Process(NamedTuple):
    parent: int
    started: int  # in ticks since boot; with the pid, it names a process for good
    cpu_seconds: float  # its own
    reaped_cpu_seconds: float  # of the children that it has waited for
    resident_bytes: int
    zombie: bool


def read(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read(4096).rpartition(b")")[2].split()
        return Process(
            parent=int(fields[1]),
            started=int(fields[19]),
            cpu_seconds=(int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND,
            reaped_cpu_seconds=(int(fields[13]) + int(fields[14])) / _TICKS_PER_SECOND,
            resident_bytes=int(fields[21]) * _PAGE_BYTES,
            zombie=fields[0] == b"Z",
        )
    except (OSError, IndexError):
        return None


def is_alive(pid: int) -> bool:
    process = read(pid)
    return process is not None and not process.zombie


class Table:
    """Every process, as of the first question asked."""

    @cached_property
    def processes(self) -> dict[int, Process]:
        pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
        return {pid: process for pid in pids if (process := read(pid))}

    @cached_property
    def children(self) -> defaultdict[int, list[int]]:
        children = defaultdict(list)
        for pid, process in self.processes.items():
            children[process.parent].append(pid)
        return children

    def trees(self, roots: Iterable[int]) -> list[int]:
        """The roots and all that descends from them."""
        found = list(roots)
        seen = set(found)
        for pid in found:
            new = [child for child in self.children[pid] if child not in seen]
            seen.update(new)
            found += new
        return found

    def descendants(self, root: int) -> list[int]:
        return self.trees([root])[1:]


def name(pid: int) -> str:
    """As `ps` shows it: the start of its program's name."""
    with suppress(OSError):
        text = Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
        return "".join(filter(str.isprintable, text))
    return ""


def catching(pids: list[int], number: int) -> list[int]:
    """Those that have a handler for the signal."""
    return [pid for pid in pids if _caught_signals(pid) >> (number - 1) & 1]


def _caught_signals(pid: int) -> int:
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{pid}/status").read_bytes()
        return int(status.partition(b"\nSigCgt:")[2].split()[0], 16)
    return 0


def environment(pid: int) -> list[bytes]:
    with suppress(OSError):
        return Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    return []


def send_signal(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with suppress(OSError):  # gone already, or another account's by way of sudo
            os.kill(pid, number)


def end(pid: int, patience_seconds: float = math.inf) -> None:
    """Ask a process to stop, kill it if it takes too long, and return once it is gone."""
    if not (first := read(pid)):
        return
    kill_at = time.monotonic() + patience_seconds
    send_signal([pid], signal.SIGTERM)
    send_signal([pid], signal.SIGCONT)  # a frozen process cannot act on the request
    while (process := read(pid)) and process.started == first.started and not process.zombie:
        if time.monotonic() > kill_at:
            send_signal([pid], signal.SIGKILL)
        time.sleep(0.01)


def adopt_orphans(name: str) -> None:
    """Become the parent of any descendant whose own parent dies, and say in `ps` what we are."""
    _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    _libc.prctl(_PR_SET_NAME, name.encode(), 0, 0, 0)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
