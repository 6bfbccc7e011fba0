"""What the keeper writes down before it acts, so that a successor can clean up after it.

There is no fsync. The journal only has to outlive a process: after a power cut no job is left
to kill, and the server learns of the reboot from the boot id.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct, msgpack

from clustermgr.agent.keeper.wire import frame, take_frames
from clustermgr.core.messages import OutputPiece, Report

NAME = "keeper.journal"
SLACK_BYTES = 256 * 1024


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
    """All that is whole. The last record may have been cut short."""
    contents, decoder = Contents(), msgpack.Decoder(Record)
    with suppress(FileNotFoundError, msgspec.DecodeError):
        for payload in take_frames(bytearray((folder / NAME).read_bytes())):
            match record := decoder.decode(payload):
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
