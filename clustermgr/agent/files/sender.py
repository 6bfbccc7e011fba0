"""One container's files on their way to the server: each once, and the small ones together."""

import hashlib
import os
from collections.abc import Callable
from functools import partial
from io import BufferedReader
from typing import Any

from clustermgr.agent.link import Link
from clustermgr.core.bundles import SMALL_BYTES, Packer, SmallFile
from clustermgr.core.errors import Refused

Attempting = Callable[[Callable[[], Any]], Any]  # makes a transfer, as often as it takes


class Sender:
    def __init__(self, link: Link, attempting: Attempting = lambda transfer: transfer()) -> None:
        self._link, self._attempting = link, attempting
        self._digests: dict[tuple[int, int], str] = {}  # a checkpoint is often a result too
        self._packer = Packer()
        self._refusals: dict[str, str] = {}

    def add(self, file: BufferedReader) -> str:
        """Return its digest. A small file is stored only once `flush` has passed it."""
        status = os.fstat(file.fileno())
        if (identity := (status.st_dev, status.st_ino)) in self._digests:
            return self._digests[identity]
        if status.st_size > SMALL_BYTES:
            digest: str = self._attempting(partial(self._link.upload, file))
        else:
            content = file.read(status.st_size)
            digest = hashlib.sha256(content).hexdigest()
            self._packer.add(SmallFile(digest, content))
            if self._packer.is_full:
                self.flush()
        self._digests[identity] = digest
        return digest

    def flush(self) -> dict[str, str]:
        """Why the server has refused any of the small files so far, by their digests."""
        if files := self._packer.take():
            self._send(files)
        return self._refusals

    def _send(self, files: list[SmallFile]) -> None:
        try:
            self._attempting(partial(self._link.upload_small, files))
        except Refused as error:
            if half := len(files) // 2:  # a quota or a proxy may have room for fewer
                self._send(files[:half])
                self._send(files[half:])
            else:
                self._refusals[files[0].digest] = str(error)
