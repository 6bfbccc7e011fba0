"""Finding that a disk is why something failed."""

import os
from pathlib import Path

# What PostgreSQL needs for one more piece of its log. It gives back what it could not finish.
FULL_BELOW_BYTES = 16 * 2**20


def full_disk(folder: Path) -> str | None:
    """The mount point of the disk that holds a folder, or would, if it has no room or no inodes."""
    real = Path(os.path.realpath(folder))
    existing = [path for path in (real, *real.parents) if os.path.exists(path)]
    disk = os.statvfs(existing[0])
    has_no_room = disk.f_blocks and disk.f_bavail * disk.f_frsize < FULL_BELOW_BYTES
    if has_no_room or (disk.f_files and not disk.f_favail):
        return str(next(filter(os.path.ismount, existing)))
    return None
