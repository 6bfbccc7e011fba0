"""Opening what a job left in its folder, when we may be root and the job may be hostile."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

MAX_LINKS = 40
_LEADS_OUT = "it leads out of the job's folder"


class Unfit(Exception):
    """Not a file or folder of the job's own."""


class Found(NamedTuple):
    handle: str  # a path that keeps meaning this very file, whatever is renamed later
    status: os.stat_result
    is_link: bool


def is_our_folder(path: Path) -> bool:
    """In a public folder, anyone can put a folder or a link where one of ours used to be."""
    with suppress(OSError):
        found = path.lstat()
        return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
    return False


@contextmanager
def find_inside(folder: str, name: str, uid: int) -> Iterator[Found]:
    """Follow links only within the folder, to a file or folder that the job's account owns.

    The path is walked here, step by step. The kernel's walk would touch whatever a link names,
    and a link to a hung mount would then hold up other jobs' transfers.
    """
    if not is_our_folder(Path(folder).parent):
        raise Unfit("the job's folder is gone")
    with ExitStack() as opened:

        def step(part: str, parent: int | None) -> int:
            descriptor = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
            opened.callback(os.close, descriptor)
            return descriptor

        trail, links, is_link = [step(folder, None)], 0, False
        ahead = list(PurePosixPath(name).parts)
        while ahead:
            part = ahead.pop(0)
            if part.startswith("/") or (part == ".." and len(trail) == 1):
                raise Unfit(_LEADS_OUT)
            if part == "..":
                trail.pop()
                continue
            descriptor = step(part, trail[-1])
            if not stat.S_ISLNK(os.fstat(descriptor).st_mode):
                trail.append(descriptor)
                continue
            links, is_link = links + 1, is_link or not ahead
            if links > MAX_LINKS:
                raise Unfit("its links go round in a circle")
            target = PurePosixPath(os.readlink("", dir_fd=descriptor))
            if target.is_relative_to(folder):
                target, trail = target.relative_to(folder), trail[:1]
            ahead[:0] = target.parts
        status = os.fstat(trail[-1])
        if uid not in (status.st_uid, os.geteuid()):  # a hard link
            raise Unfit("it belongs to another account")
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISDIR(status.st_mode):
            raise Unfit("it is neither a file nor a folder")
        yield Found(f"/proc/self/fd/{trail[-1]}", status, is_link)
