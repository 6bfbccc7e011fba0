"""Inputs, kept by digest so that a sweep's common files reach each node once."""

import hashlib
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import IO

from clustermgr.agent.link import Link
from clustermgr.core.bundles import MOST_ASKED
from clustermgr.core.errors import Refused
from clustermgr.core.overlap import overlapped

MAX_BYTES = 20 * 2**30
MAX_SHARE_OF_FREE = 0.25
# Trimming reads the whole folder, so it waits until this much has been added.
TRIM_AFTER_BYTES = 64 * 2**20
_LEAST_BYTES = 16 * 1024  # what even a tiny file is counted as, which bounds their number
_DIGEST = re.compile("[0-9a-f]{64}")


class Cache:
    """Jobs get copies: the cache itself is closed to them, and none can spoil another's input."""

    def __init__(self, folder: Path, link: Link) -> None:
        self._folder, self._link = folder, link
        self._guard = threading.Lock()
        self._fetches: weakref.WeakValueDictionary[str, threading.Semaphore] = (
            weakref.WeakValueDictionary()
        )
        self._added_bytes = TRIM_AFTER_BYTES

    def open(self, digest: str) -> IO[bytes]:
        """Several threads that want one file share its download."""
        if not _DIGEST.fullmatch(digest):
            raise Refused("it was never uploaded.")
        with self._turn_for(digest):
            try:
                file = (self._folder / digest).open("rb")
            except FileNotFoundError:
                return self._fetch(digest)
            os.utime(file.fileno())
            return file

    def _turn_for(self, digest: str) -> threading.Semaphore:
        with self._guard:
            return self._fetches.setdefault(digest, threading.Semaphore())

    def _fetch(self, digest: str) -> IO[bytes]:
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=self._folder, prefix=".") as draft:
            self._link.download(digest, draft)
            draft.flush()
            os.fsync(draft.fileno())  # or a power cut could leave a wrong file under a good name
            file = open(draft.name, "rb")  # noqa: SIM115  (an open file outlives its trimming)
            os.link(draft.name, self._folder / digest)
        self._count(os.fstat(file.fileno()).st_size)
        return file

    def small_contents(self, digests: Sequence[str | None]) -> Iterator[bytes | None]:
        """Of each file that is small, and worth a bundle. `open` gives any other."""
        batches = (digests[at : at + MOST_ASKED] for at in range(0, len(digests), MOST_ASKED))
        return chain.from_iterable(overlapped(self._read_batch, batches, self._link.close))

    def _read_batch(self, digests: Sequence[str | None]) -> list[bytes | None]:
        found: dict[str, bytes] = {}
        if wanted := [digest for digest in digests if digest and _DIGEST.fullmatch(digest)]:
            with self._turn_for(f"{wanted[0]}.small"):  # a sibling job may be fetching the same
                if len(missing := self._read_bundled(wanted, found)) > 1:
                    found |= self._fetch_bundle(missing)
        return [found.get(digest or "") for digest in digests]

    def _read_bundled(self, digests: Iterable[str], found: dict[str, bytes]) -> list[str]:
        """Return those that are not here in any form."""
        missing = []
        for digest in dict.fromkeys(digests):
            with suppress(FileNotFoundError), open(self._bundled(digest), "rb", 0) as file:
                if hashlib.sha256(content := file.read()).hexdigest() == digest:
                    os.utime(file.fileno())
                    found[digest] = content
            if digest not in found and not os.path.exists(f"{self._folder}/{digest}"):
                missing.append(digest)
        return missing

    def _fetch_bundle(self, digests: list[str]) -> dict[str, bytes]:
        contents = self._link.download_small(digests)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        for digest, content in contents.items():
            with open(self._bundled(digest), "wb", 0) as file:
                file.write(content)
            self._count(len(content))
        return contents

    def _bundled(self, digest: str) -> str:
        """Such a file is checked at each reading, which costs far less than syncing it once."""
        return f"{self._folder}/{digest}.small"

    def _count(self, size: int) -> None:
        self._added_bytes += max(size, _LEAST_BYTES)
        if self._added_bytes >= TRIM_AFTER_BYTES:
            self.trim()

    def trim(self) -> None:
        """Drop the files that were used longest ago."""
        self._added_bytes, files = 0, []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                if not entry.name.startswith("."):
                    found = entry.stat()
                    files.append((found.st_mtime, max(found.st_size, _LEAST_BYTES), entry.path))
        held = sum(size for _, size, _ in files)
        allowed = min(MAX_BYTES, MAX_SHARE_OF_FREE * (held + shutil.disk_usage(self._folder).free))
        for _, size, path in sorted(files):
            if held <= allowed:
                return
            Path(path).unlink(missing_ok=True)
            held -= size

    def drop_drafts(self) -> None:
        """Those that an agent left when it was killed."""
        for draft in self._folder.glob(".*"):
            draft.unlink(missing_ok=True)
