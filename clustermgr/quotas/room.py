"""Whether there is room for more: each user's two quotas, and the floor of free space."""

import shutil
from collections.abc import Iterable
from typing import NamedTuple

from django.conf import settings

from clustermgr.core.errors import Refused
from clustermgr.core.units import format_size
from clustermgr.quotas.models import Kept
from clustermgr.quotas.use import kept_by

MIB = 2**20
USUAL_FLOOR_BYTES = 2048 * MIB
# A result is work already done, so it may go to twice the quota and to half the floor.
RESULT_SLACK = 2
NEARLY_FULL = 0.9


class Allowance(NamedTuple):
    what: str
    setting: str
    used_bytes: int
    quota_bytes: int  # 0: there is none

    def __str__(self) -> str:
        quota = f" of {_size(self.quota_bytes)}" if self.quota_bytes else ""
        return f"{_size(self.used_bytes)}{quota} of {self.what}"

    def holds(self, more_bytes: int, slack: int = 1) -> bool:
        return not self.quota_bytes or self.used_bytes + more_bytes <= slack * self.quota_bytes

    @property
    def is_nearly_full(self) -> bool:
        return 0 < NEARLY_FULL * self.quota_bytes < self.used_bytes


class Disk(NamedTuple):
    free_bytes: int
    floor_bytes: int

    def __str__(self) -> str:
        free, floor = _size(self.free_bytes), _size(self.floor_bytes)
        return f"The head's disk has {free} free, and must keep {floor}"

    def holds(self, more_bytes: int, slack: int = 1) -> bool:
        return not self.floor_bytes or self.free_bytes - more_bytes >= self.floor_bytes / slack


def output_of(kept: Kept) -> Allowance:
    quota = settings.OUTPUT_QUOTA_MIB * MIB
    return Allowance("output", "CLUSTERMGR_OUTPUT_QUOTA", kept.output_bytes, quota)


def files_of(kept: Kept) -> Allowance:
    quota = settings.FILES_QUOTA_MIB * MIB
    return Allowance("files", "CLUSTERMGR_FILES_QUOTA", kept.file_bytes, quota)


def allowances(user_id: int) -> tuple[Allowance, Allowance]:
    kept = kept_by(user_id)
    return output_of(kept), files_of(kept)


def nearly_full() -> list[tuple[Kept, Allowance]]:
    every = ((kept, of(kept)) for kept in Kept.objects.all() for of in (output_of, files_of))
    return [(kept, allowance) for kept, allowance in every if allowance.is_nearly_full]


def disk() -> Disk:
    """That of the state folder, which holds the files and the private PostgreSQL."""
    total, _, free = shutil.disk_usage(settings.HOME.path)
    chosen = settings.FREE_FLOOR_MIB
    return Disk(free, min(USUAL_FLOOR_BYTES, total // 20) if chosen is None else chosen * MIB)


def output_obstacle(allowance: Allowance, more_bytes: int) -> str | None:
    """Why so much more output cannot be kept, if it cannot."""
    if not allowance.holds(more_bytes):
        return f"Its owner already keeps {allowance} on the head ({allowance.setting})."
    if settings.HAS_PRIVATE_DATABASE and not (space := disk()).holds(more_bytes):
        return f"{space} (CLUSTERMGR_FREE_FLOOR)."
    return None


def require_for_upload(size: int, user_id: int) -> None:
    _require(size, [user_id], "You keep", slack=1)


def require_for_result(size: int, owner_ids: Iterable[int]) -> None:
    """An agent does not say whose result it sends, so any owner on its node may have the room."""
    _require(size, owner_ids, "Its owner keeps", slack=RESULT_SLACK)


def require_free(size: int, slack: int = RESULT_SLACK) -> None:
    if not (space := disk()).holds(size, slack):
        raise Refused(
            f"{space}, so it takes no file of {_size(size)}. An administrator can free some, "
            "or lower CLUSTERMGR_FREE_FLOOR."
        )


def _require(size: int, user_ids: Iterable[int], who_keeps: str, *, slack: int) -> None:
    files = min((files_of(kept_by(pk)) for pk in user_ids), default=None)
    if files and not files.holds(size, slack):
        raise Refused(
            f"{who_keeps} {files} on the head, so there is no room for {_size(size)} more. "
            "Use a folder that the nodes share, or ask an administrator to raise "
            f"{files.setting}. Files go when their jobs are pruned."
        )
    require_free(size, slack)


def _size(count: int) -> str:
    return format_size(count / MIB) if count >= MIB // 10 else f"{count:,} bytes"
