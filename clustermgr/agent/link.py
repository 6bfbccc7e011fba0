"""The agent's calls to the server."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from io import BufferedReader
from typing import IO, TypeVar

import msgspec

from clustermgr.agent.replies import read_reply
from clustermgr.core.bundles import Bundle, SmallFile
from clustermgr.core.errors import Forbidden, NotFound, Refused, Unreachable
from clustermgr.core.http import Connection, message_in, proxy_limit
from clustermgr.core.messages import JoinReply, JoinRequest, SyncReply, SyncRequest
from clustermgr.core.units import format_size

# A sync may take this much longer than the server was asked to wait.
SYNC_SECONDS = 30.0
TRANSFER_SILENCE_SECONDS = 120.0
# A transfer that breaks this often while syncs pass is being cut off on its way.
MAX_BREAKS = 8

T = TypeVar("T")
_JSON = {"Content-Type": "application/json"}
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Rejected(Refused):
    """The server does not know this token."""


class TooLarge(Unreachable):
    """A proxy will not pass a request of this size."""

    def __init__(self, url: str) -> None:
        super().__init__(proxy_limit(url, "A request"))
        self.url = url


class _NotNow(Unreachable):
    """The server itself says to try again."""


class Link:
    """Any thread may use it: each gets a connection of its own.

    Unreachable means that trying again may work. Refused means that it will not.
    """

    def __init__(self, url: str, pin: str | None, token: str) -> None:
        self.url, self.pin, self.token = url, pin, token
        self._threads = threading.local()
        self._syncs = 0
        self._breaks: dict[str, set[int]] = {}  # by digest: how many syncs had passed at each

    @property
    def connection(self) -> Connection:
        if not hasattr(self._threads, "connection"):
            self._threads.connection = Connection(self.url, token=self.token, pin=self.pin)
        return self._threads.connection

    def close(self) -> None:
        """This thread's connection."""
        self.connection.close()

    def join(self, request: JoinRequest) -> JoinReply:
        status, body = self.connection.request(
            "POST", "/agent/join", msgspec.json.encode(request), _JSON
        )
        self._check(status, body)
        return self._decode(msgspec.json.Decoder(JoinReply).decode, body)

    def sync(self, request: SyncRequest, timeout: float = SYNC_SECONDS) -> SyncReply | None:
        status, body = self.connection.request(
            "POST", "/agent/sync", msgspec.json.encode(request), _JSON, timeout
        )
        self._check(status, body)
        self._syncs += 1
        return None if status == HTTPStatus.NO_CONTENT else self._decode(read_reply, body)

    def download(self, digest: str, file: IO[bytes]) -> None:
        received, path = hashlib.sha256(), f"/agent/files/{digest}"
        with (
            self._transferring(digest),
            self.connection.stream("GET", path, timeout=TRANSFER_SILENCE_SECONDS) as response,
        ):
            chunks = self.connection.chunks(response)
            if response.status != HTTPStatus.OK:
                self._check(response.status, b"".join(chunks))
            for chunk in chunks:
                received.update(chunk)
                file.write(chunk)
        if received.hexdigest() != digest:
            raise Refused("the server's copy is damaged.")

    def upload(self, file: BufferedReader) -> str:
        """Store a file under its digest, and return that."""
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        size = file.tell()
        headers = {"Content-Type": "application/octet-stream", "Content-Length": str(size)}
        chunks = (
            os.pread(file.fileno(), min(2**20, size - at), at) for at in range(0, size, 2**20)
        )
        with self._transferring(digest):
            status, body = self.connection.request(
                "PUT", f"/agent/files/{digest}", chunks, headers, TRANSFER_SILENCE_SECONDS
            )
            self._check_upload(status, body, size)
        return digest

    def download_small(self, digests: list[str]) -> dict[str, bytes]:
        """Those of them that are small, and came whole. `download` says what ails any other."""
        path = f"/agent/files/small?digests={','.join(digests)}"
        with suppress(Refused), self._transferring(digests[0]):
            status, body = self.connection.request("GET", path, timeout=TRANSFER_SILENCE_SECONDS)
            self._check(status, body)
            return {
                file.digest: file.content
                for file in self._decode(msgspec.json.Decoder(Bundle).decode, body).files
                if hashlib.sha256(file.content).hexdigest() == file.digest
            }
        return {}

    def upload_small(self, files: list[SmallFile]) -> None:
        sent = msgspec.json.encode(Bundle(files))
        with self._transferring(files[0].digest):
            status, body = self.connection.request(
                "POST", "/agent/files/small", sent, _JSON, TRANSFER_SILENCE_SECONDS
            )
            self._check_upload(status, body, len(sent))

    def _check_upload(self, status: int, body: bytes, size: int) -> None:
        try:
            self._check(status, body)
        except TooLarge:
            what = f"a file of {format_size(size / 2**20)}"
            raise Refused(proxy_limit(self.url, what)) from None

    @contextmanager
    def _transferring(self, digest: str) -> Iterator[None]:
        try:
            yield
        except _NotNow:
            raise
        except Unreachable as error:
            breaks = self._breaks.setdefault(digest, set())
            breaks.add(self._syncs)
            if len(breaks) < MAX_BREAKS:
                raise
            self._breaks.pop(digest, None)
            raise Refused(
                f"its transfer broke {MAX_BREAKS} times while other requests passed. {error} "
                "Ask an administrator to look at the proxy's time-outs and its disk."
            ) from None
        self._breaks.pop(digest, None)

    def _check(self, status: int, body: bytes) -> None:
        if status < HTTPStatus.MULTIPLE_CHOICES:
            return
        message = message_in(body)
        answered = f"The server at {self.url} answered {status}."
        if message is None:  # not in our form, so from a proxy, which may recover
            if status == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                raise TooLarge(self.url)
            raise Unreachable(answered)
        if status >= HTTPStatus.INTERNAL_SERVER_ERROR or status in _PASSING:
            raise _NotNow(f"{answered} {message}")
        kinds = {401: Rejected, 403: Forbidden, 404: NotFound}
        raise kinds.get(status, Refused)(message)

    def _decode(self, decode: Callable[[bytes], T], body: bytes) -> T:
        try:
            return decode(body)
        except msgspec.DecodeError as error:
            raise Unreachable(f"{self.url} did not answer as clustermgr does ({error}).") from None
