"""Small files travel many to a request: by itself, each would cost a request and a commit."""

from typing import Annotated

from msgspec import Meta

from clustermgr.core.specs import Digest, Strict

SMALL_BYTES = 64 * 1024
MOST_ASKED = 100  # at a time. Their digests must fit in a URL, of which nginx takes 8 KiB
MOST_SENT = 10_000
_ROOM_BYTES = 1_000_000  # nginx passes a body of 1 MiB by default
_WRAPPING_BYTES = 100


class SmallFile(Strict):
    digest: Digest
    content: Annotated[bytes, Meta(max_length=SMALL_BYTES)]


class Bundle(Strict):
    files: Annotated[list[SmallFile], Meta(max_length=MOST_SENT)]


class Packer:
    """Gathers files until they fill a request."""

    def __init__(self) -> None:
        self._files: list[SmallFile] = []
        self._bytes = 0

    def add(self, file: SmallFile) -> None:
        self._files.append(file)
        self._bytes += _as_sent(len(file.content))

    @property
    def is_full(self) -> bool:
        return self._bytes + _as_sent(SMALL_BYTES) > _ROOM_BYTES

    def take(self) -> list[SmallFile]:
        files, self._files, self._bytes = self._files, [], 0
        return files


def _as_sent(size: int) -> int:
    return size * 4 // 3 + _WRAPPING_BYTES  # in base64
