"""Whether this machine should be given jobs. Each check returns its complaint, or ""."""

import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from clustermgr.core.launching import memory_file
from clustermgr.core.units import format_size

# A disk is full below both of these, so that small and huge disks are each judged sensibly.
FULL_BELOW_MIB, FULL_BELOW_SHARE = 100, 0.05
SCRIPT_SECONDS = 30
SCRIPT_OUTPUT_BYTES = 64 * 1024


def _disk(folder: Path) -> os.statvfs_result:
    """Of the disk that holds the folder, or would."""
    return os.statvfs(next(path for path in (folder, *folder.parents) if os.path.exists(path)))


def free_mib(folder: Path) -> int:
    disk = _disk(folder)
    return disk.f_bavail * disk.f_frsize // 2**20


def disk_problem(folder: Path) -> str:
    disk = _disk(folder)
    free = disk.f_bavail * disk.f_frsize / 2**20
    if disk.f_flag & os.ST_RDONLY:
        return f"The disk that holds {folder} is read-only."
    if free < FULL_BELOW_MIB and disk.f_bavail < FULL_BELOW_SHARE * disk.f_blocks:
        return f"The disk that holds {folder} is full: {format_size(free)} is free."
    if disk.f_files and not disk.f_favail:
        return f"The disk that holds {folder} has no inodes left."
    return ""


def script_problem(script: Path) -> str:
    """It fails by its exit code or, as YARN's do, by printing a line that starts with ERROR."""
    # Not a pipe: something that the script leaves in the background could hold one open.
    with memory_file("health") as output:
        try:
            process = subprocess.Popen(
                [script], stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0
            )
        except OSError as error:
            return f"The health script {script} cannot be run: {error.strerror}."
        try:
            code = process.wait(SCRIPT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):  # it may be stuck on the mount that it checks
                process.wait(1)
            return f"The health script did not end within {SCRIPT_SECONDS:g} seconds."
        output.seek(0)
        lines = (
            output.read(SCRIPT_OUTPUT_BYTES).decode(errors="replace").replace("\0", "").splitlines()
        )
    if error_line := next((line for line in lines if line.startswith("ERROR")), None):
        return f"The health script says: {error_line[:500]}"
    last_line = next((line.strip() for line in reversed(lines) if line.strip()), "no output")
    return f"The health script ended with status {code}: {last_line[:500]}" if code else ""
