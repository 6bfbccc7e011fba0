"""The files that travel with jobs: named by their content, and sent only if the server lacks it."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from clustermgr.core.bundles import SMALL_BYTES, Bundle, Packer, SmallFile
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.specs import Input
from clustermgr.core.units import format_size, plural

if TYPE_CHECKING:
    from clustermgr.client.connection import Connection

MAX_FILES_PER_FOLDER = 100_000
_DIGESTS_PER_QUESTION = 1000
_CHUNK_BYTES = 2**20

# Called as progress_bar(label, total, in_bytes=True); what it yields is told the bytes done.
ProgressBar = Callable[..., AbstractContextManager[Callable[[int], None]]]


def no_progress_bar(*_: object, **__: object) -> AbstractContextManager[Callable[[int], None]]:
    return nullcontext(lambda done: None)


def current_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise BadInput(
            "The current folder has been deleted. Change to one that exists, "
            'or if it was made again, run `cd "$PWD"`.'
        ) from None


class _Source(NamedTuple):
    path: str
    size: int


class _Unreadable(BadInput):
    """Its message names the file, which the server's and a proxy's cannot."""


class Uploads:
    """Collects one submission's files. A dry run checks them without reading them."""

    def __init__(self, *, dry_run: bool = False) -> None:
        self.dry_run = dry_run
        self.follows_parents = False  # then a path that is missing may be one of their results
        self._awaited: dict[str, None] = {}
        self._started = time.monotonic()
        self.sources: dict[str, _Source] = {}  # by digest
        self._digests: dict[tuple[int, int], str] = {}  # by device and inode

    @property
    def age_seconds(self) -> float:
        """A parent that has ended since then may have changed what was read."""
        return round(time.monotonic() - self._started, 3)

    def awaited_notice(self) -> str | None:
        if not self._awaited:
            return None
        first, *others = self._awaited
        more = f" Nor do {plural(len(others), 'other input')}." if others else ""
        return f"{first} does not exist yet, so the jobs that come first must make it.{more}"

    @staticmethod
    def name_for(path: str, folder: str | Path) -> str:
        """What is inside the folder keeps its place; the rest arrives flat."""
        name = os.path.relpath(os.path.join(folder, path), folder)
        if name.split("/")[0] == "..":
            return os.path.basename(os.path.abspath(os.path.join(folder, path)))
        return "" if name == "." else name

    def inputs_for(self, paths: Iterable[str | Path], folder: str | Path) -> list[Input]:
        """For `run --send`."""
        inputs: dict[str, Input] = {}
        for path in paths:
            source = os.path.abspath(os.path.join(folder, path))
            for entry in self.add(source, self.name_for(source, folder)):
                if inputs.setdefault(entry.name, entry) != entry:
                    raise BadInput(f"Two different files would both arrive as {entry.name}.")
        return list(inputs.values())

    def add(self, path: str, name: str) -> list[Input]:
        """A file, or a whole folder, as `name`. With no name, the folder's contents."""
        if self.follows_parents and not os.path.exists(path):
            self._awaited[path] = None
            return []
        try:
            status = os.stat(path)
            if stat.S_ISDIR(status.st_mode):
                return self._folder(path, name)
            return [self._file(path, name, status)]
        except OSError as error:
            raise BadInput(f"Cannot send {error.filename or path}: {error.strerror}.") from None

    def _folder(self, path: str, name: str) -> list[Input]:
        inputs: list[Input] = []
        pending = [(path, name)]
        while pending:
            folder, prefix = pending.pop()
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            if prefix and not entries:
                inputs.append(Input(name=prefix))
            for entry in entries:
                inner = os.path.join(prefix, entry.name)
                if not entry.is_dir():
                    inputs.append(self._file(entry.path, inner, entry.stat()))
                elif entry.is_symlink():
                    raise BadInput(f"Cannot send {entry.path}: it is a link to a folder.")
                else:
                    pending.append((entry.path, inner))
            if len(inputs) + len(pending) > MAX_FILES_PER_FOLDER:
                raise BadInput(
                    f"Cannot send {path}: it holds more than {MAX_FILES_PER_FOLDER:,} files. "
                    "Pack them into an archive."
                )
        return inputs

    def _file(self, path: str, name: str, status: os.stat_result) -> Input:
        if not stat.S_ISREG(status.st_mode):
            raise BadInput(f"Cannot send {path}: it is neither a file nor a folder.")
        identity = (status.st_dev, status.st_ino)
        if identity not in self._digests:
            with open(path, "rb", buffering=0) as file:
                content = hashlib.sha256(path.encode(errors="replace") if self.dry_run else b"")
                while not self.dry_run and (chunk := file.read(_CHUNK_BYTES)):
                    content.update(chunk)
                digest = self._digests[identity] = content.hexdigest()
                self.sources[digest] = _Source(path, file.tell())
        executable = bool(status.st_mode & stat.S_IXUSR)
        return Input(name=name, digest=self._digests[identity], executable=executable)

    def send(self, connection: "Connection", progress_bar: ProgressBar = no_progress_bar) -> None:
        digests, missing = list(self.sources), []
        for start in range(0, len(digests), _DIGESTS_PER_QUESTION):
            question = {"digests": digests[start : start + _DIGESTS_PER_QUESTION]}
            missing += connection.post("files/missing/", question)["missing"]
        if not missing:
            return
        total, done = sum(self.sources[digest].size for digest in missing), 0
        with progress_bar(f"Sending {plural(len(missing), 'file')}", total, in_bytes=True) as show:

            def counted(chunks: Iterable[bytes]) -> Iterator[bytes]:
                nonlocal done
                for chunk in chunks:
                    yield chunk
                    done += len(chunk)
                    show(done)

            small = [each for each in missing if self.sources[each].size <= SMALL_BYTES]
            is_worth_bundling = len(small) > 1 and not connection.is_outdated
            sent = self._send_small(connection, small, counted) if is_worth_bundling else set()
            for digest in missing:
                if digest not in sent:
                    source = self.sources[digest]
                    _send_one(connection, source, digest, counted(_content(source, digest)))

    def _send_small(
        self,
        connection: "Connection",
        digests: list[str],
        counted: Callable[[Iterable[bytes]], Iterator[bytes]],
    ) -> set[str]:
        """Those that were taken. The rest go one by one, so that a refusal names its file."""
        from clustermgr.core.overlap import overlapped  # late: few commands send this much

        def bundles() -> Iterator[Bundle]:
            packer = Packer()
            for digest in digests:
                content = b"".join(counted(_content(self.sources[digest], digest)))
                packer.add(SmallFile(digest, content))
                if packer.is_full or digest == digests[-1]:
                    yield Bundle(packer.take())

        def post(bundle: Bundle) -> list[str]:
            with suppress(BadInput, Refused):
                connection.post("files/small/", bundle)
                return [file.digest for file in bundle.files]
            return []

        # Overlapping them here and at the agent takes a third off sending 5,000 files.
        taken = takewhile(bool, overlapped(post, bundles(), connection.close))
        return set(chain.from_iterable(taken))


def _send_one(
    connection: "Connection", source: _Source, digest: str, body: Iterator[bytes]
) -> None:
    headers = {"Content-Length": str(source.size), "Content-Type": "application/octet-stream"}
    try:
        with connection.stream("PUT", f"files/{digest}/", body, headers=headers) as (_, answer):
            b"".join(answer)
    except _Unreadable:
        raise
    except (BadInput, Refused) as error:
        size = format_size(source.size / 2**20)
        raise type(error)(f"Cannot send {source.path} ({size}). {error}") from None


def _content(source: _Source, digest: str) -> Iterator[bytes]:
    """The bytes that were hashed, or an error that names the file."""
    content, left = hashlib.sha256(), source.size
    try:
        with open(source.path, "rb", buffering=0) as file:
            while left and (chunk := file.read(min(left, _CHUNK_BYTES))):
                content.update(chunk)
                left -= len(chunk)
                yield chunk
    except OSError as error:  # the connection would take it for a network failure
        raise _Unreadable(f"Cannot send {source.path}: {error.strerror}.") from None
    if content.hexdigest() != digest:
        raise _Unreadable(f"{source.path} changed while it was being sent. Submit again.")
