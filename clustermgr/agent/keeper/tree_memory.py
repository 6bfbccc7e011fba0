"""A job's memory where no cgroup counts it.

Only what the machine could not simply drop counts: a mapped file is resident, but is no more the
job's memory than a file that it reads.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SIZE = re.compile(rb"^(\w+):\s+(\d+) kB$", re.MULTILINE)
_WRITABLE_SHARED_PSS = re.compile(rb"^[\da-f]+-[\da-f]+ .w.s .*\n(?:.*\n)*?Pss: +(\d+)", re.M)


class Sample(NamedTuple):
    held_bytes: int  # by the whole tree
    mapped_bytes: int  # the most that one process has of mapped files


def sample(pids: list[int], known_peak_bytes: int) -> Sample:
    """Below the known peak, `held_bytes` may be too low."""
    statuses = [_sizes(pid, "status") for pid in pids]
    private = [sizes.get(b"RssAnon", 0) for sizes in statuses]
    shared = [sizes.get(b"RssShmem", 0) for sizes in statuses]
    held = max(private, default=0)
    # Forks count shared pages twice. Splitting them is slow, so it is done only if it matters.
    if sum(private) + sum(shared) > max(held, known_peak_bytes):
        held = max(held, sum(map(_proportional_bytes, pids)))
    mapped = (sizes.get(b"RssFile", 0) + sizes.get(b"RssShmem", 0) for sizes in statuses)
    return Sample(held, max(mapped, default=0))


def _proportional_bytes(pid: int) -> int:
    sizes = _sizes(pid, "smaps_rollup")
    # Before Linux 5.3 there is only the sum of all kinds.
    private = sizes.get(b"Pss_Anon", min(sizes.get(b"Pss", 0), sizes.get(b"Anonymous", 0)))
    if not (shared := sizes.get(b"Pss_Shmem", 0)):
        return private
    # The kernel calls a file on tmpfs shared memory, even if the job only reads it.
    writable_kib = sum(map(int, _WRITABLE_SHARED_PSS.findall(_read(pid, "smaps"))))
    return private + min(shared, writable_kib * 1024)


def _sizes(pid: int, file: str) -> dict[bytes, int]:
    return {name: int(kib) * 1024 for name, kib in _SIZE.findall(_read(pid, file))}


def _read(pid: int, file: str) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{file}").read_bytes()
    return b""
