"""What the keeper writes down before it acts, so that a successor can clean up after it.

There is no fsync. The journal only has to outlive a process: after a power cut no job is left
to kill, and the server learns of the reboot from the boot id.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Raw, Struct, msgpack

from clustermgr.agent.keeper.wire import UNREADABLE, frame, payload_span
from clustermgr.core.messages import OutputPiece, Report

NAME = "keeper.journal"
SLACK_BYTES = 256 * 1024
# A length, then a msgpack map whose first key is the tag's.
_RECORD_START = re.compile(rb"....[\x81-\x8f]\xa4type", re.DOTALL)


class Opened(Struct, tag=True):
    boot_id: str
    cgroups: list[str]


class Forked(Struct, tag=True):
    pid: int
    started: int


class Started(Struct, tag=True):
    container: int
    name: str
    started_at: float
    note: bytes


class Ended(Struct, tag=True):
    report: Report
    output: list[OutputPiece]
    note: bytes


class Forgotten(Struct, tag=True):
    containers: list[int]


Record = Opened | Forked | Started | Ended | Forgotten


class Contents(Struct):
    opened: Opened | None = None
    starters: list[Forked] = []
    containers: dict[int, Started | Ended] = {}


def read(folder: Path) -> Contents:
    """Every record that is whole."""
    contents = Contents()
    with suppress(FileNotFoundError):
        for record in _whole_records((folder / NAME).read_bytes()):
            match record:
                case Opened():
                    contents.opened = record
                case Forked():
                    contents.starters.append(record)
                case Started():
                    contents.containers[record.container] = record
                case Ended():
                    contents.containers[record.report.container] = record
                case Forgotten():
                    for container in record.containers:
                        contents.containers.pop(container, None)
    return contents


def _whole_records(data: bytes) -> Iterator[Record]:
    decoder, view, start = msgpack.Decoder(Record), memoryview(data), 0
    while start < len(data):
        body, end = payload_span(data, start)
        try:
            yield decoder.decode(view[body:end])
            start = end
        except UNREADABLE:
            start = _next_record(data, start)


def _next_record(data: bytes, start: int) -> int:
    """Where to go on after a bad record. Searching is the last resort, because a record holds a
    job's output, which could be made to look like more records.
    """
    body, stated_end = payload_span(data, start)
    if stated_end == len(data) or _RECORD_START.match(data, stated_end):
        return stated_end
    if stated_end > len(data) and _RECORD_START.match(data, start) and _is_cut_short(data[body:]):
        return len(data)
    found = _RECORD_START.search(data, start + 1)
    return found.start() if found else len(data)


def _is_cut_short(payload: bytes) -> bool:
    """As the last record is when the disk fills, or its writer is killed."""
    try:
        msgpack.decode(payload, type=Raw)
    except UNREADABLE as error:
        return "truncated" in str(error)
    return False


class Journal:
    def __init__(self, folder: Path) -> None:
        self._path = folder / NAME
        self._descriptor: int | None = None
        self._size = self._size_when_fresh = 0
        self._damaged = True

    @property
    def needs_rewrite(self) -> bool:
        return self._damaged or self._size > 2 * self._size_when_fresh + SLACK_BYTES

    def append(self, record: Record) -> None:
        """Raises OSError. Nothing is added behind half a record until the next rewrite."""
        if self._damaged or self._descriptor is None:
            raise OSError(f"{self._path} cannot be written, as on a full disk")
        self._damaged = True
        self._size += _write(self._descriptor, frame(msgpack.encode(record)))
        self._damaged = False

    def rewrite(self, records: Iterable[Record]) -> bool:
        """Start afresh with just these. Return False, and change nothing, if that fails."""
        draft = self._path.with_suffix(".new")
        data = b"".join(frame(msgpack.encode(record)) for record in records)
        descriptor = None
        try:
            descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            _write(descriptor, data)
            draft.replace(self._path)
        except OSError:
            return False
        else:
            self._descriptor, descriptor = descriptor, self._descriptor
            self._size = self._size_when_fresh = len(data)
            self._damaged = False
            return True
        finally:
            if descriptor is not None:
                os.close(descriptor)


def _write(descriptor: int, data: bytes) -> int:
    written = 0
    while written < len(data):
        written += os.write(descriptor, data[written:])
    return written
