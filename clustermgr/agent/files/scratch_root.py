"""The folder that holds a machine's scratch folders."""

import logging
import os
import stat
import tempfile
import threading
import zlib
from contextlib import suppress
from pathlib import Path

from clustermgr.agent.files.confined import is_our_folder
from clustermgr.core.errors import BadInput

DEFAULT_BASE = Path("/var/tmp")  # /tmp is often memory

logger = logging.getLogger(__name__)


class ScratchRoot:
    """Its name ends at random, because in a public folder anyone can take a name that they foresee.

    Earlier agents' roots, 1.0's too, are known by how their names start and by their owner.
    """

    def __init__(self, state: Path, chosen: Path | None) -> None:
        if chosen is None and os.geteuid() != 0:
            self.base, self._prefix = state, "scratch"
        else:  # other accounts cannot enter the state folder
            self.base = _public_base(chosen).resolve()
            self._prefix = f"clustermgr-scratch-{zlib.crc32(os.fsencode(state)):08x}"
        self._lock = threading.Lock()
        self._path: Path | None = None

    def path(self) -> Path:
        """Made at first use, and under a new name if a cleaner has since removed it."""
        with self._lock:
            if not (self._path and is_our_folder(self._path)):
                self._path = Path(tempfile.mkdtemp(prefix=f"{self._prefix}-", dir=self.base))
                self._path.chmod(0o711)
            return self._path

    def leftovers(self, in_use: set[str]) -> list[Path]:
        """The folders of containers that were forgotten while no agent was there to remove them."""
        folders = (folder for root in self._roots() for folder in root.iterdir())
        with suppress(OSError):
            return [folder for folder in folders if str(folder) not in in_use]
        return []

    def remove_if_empty(self) -> None:
        for root in self._roots():
            with suppress(OSError):
                root.rmdir()

    def _roots(self) -> list[Path]:
        return [path for path in self.base.glob(f"{self._prefix}*") if is_our_folder(path)]


def _public_base(chosen: Path | None) -> Path:
    if chosen is None:
        temporary = Path(os.environ.get("TMPDIR") or DEFAULT_BASE)
        is_fit = _anyone_can_reach(temporary) and not _others_can_rename_in(temporary)
        return temporary if is_fit else DEFAULT_BASE
    if os.geteuid() == 0 and not _anyone_can_reach(chosen):
        raise BadInput(
            f"Jobs' accounts cannot enter {chosen}. Give --scratch a folder that they can."
        )
    if os.geteuid() == 0 and (unsafe := _others_can_rename_in(chosen)):
        logger.warning(
            "Other accounts can swap what is in %s, and so jobs' scratch folders. "
            "Give it to root, and `chmod +t` it if others must write there.",
            unsafe,
        )
    return chosen


def _anyone_can_reach(folder: Path) -> bool:
    real = folder.resolve()
    return real.is_dir() and all(
        path.stat().st_mode & stat.S_IXOTH for path in (real, *real.parents)
    )


def _others_can_rename_in(folder: Path) -> Path | None:
    """The folder, or one above it, if there is one where they can."""
    real = folder.resolve()
    for path in (real, *real.parents):
        found = path.stat()
        is_open = found.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not found.st_mode & stat.S_ISVTX
        if is_open or found.st_uid != 0:
            return path
    return None
