"""A container's folder on the agent's machine, which is all that a later agent knows of it."""

import os
import time
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec import DecodeError, Struct, msgpack

from clustermgr.agent.executor import Start
from clustermgr.agent.files import results, scratch
from clustermgr.agent.files.cache import Cache
from clustermgr.agent.files.collector import unreturnable_note
from clustermgr.agent.files.harvest import STREAM_FILES, harvest_for
from clustermgr.agent.files.sender import Sender
from clustermgr.agent.htcondor import description, scripts
from clustermgr.core.messages import OUTPUT_KEPT_BYTES, OutputPiece, Report
from clustermgr.core.private_files import write_private
from clustermgr.core.specs import JobSpec, Transfer
from clustermgr.core.states import Ending, Stream

_RECORD = "record"
_LISTED_CHARACTERS = 2**20
_ENDING_OF_NOTE = {
    scripts.CANNOT_START: Ending.CANNOT_START,
    scripts.CANNOT_FETCH: Ending.TRANSFER_FAILED,
}


class Record(Struct):
    start: Start
    created_at: float
    # Written between submitting and spooling. Without it, the job cannot have run.
    may_have_run: bool = False
    leaving: Report | None = None  # how it has ended, once it is out of the pool's queue
    ended: Report | None = None


class Sandbox:
    def __init__(self, folder: Path, record: Record) -> None:
        self.folder, self.record = folder, record
        self.container = record.start.launch.container
        self.spooling_until = 0.0  # while the pool may still show it as waiting for its inputs
        self.job_folder = folder / "job"  # apart, so that no returned file can replace the record

    @classmethod
    def create(cls, root: Path, start: Start) -> "Sandbox":
        return cls(root / str(start.launch.container), Record(start, time.time()))

    @classmethod
    def left_in(cls, root: Path) -> Iterator["Sandbox"]:
        for folder in root.iterdir():
            try:
                yield cls(folder, msgpack.decode((folder / _RECORD).read_bytes(), type=Record))
            except (FileNotFoundError, DecodeError):  # the server counts its container as lost
                scratch.remove(folder)

    def save(self) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        write_private(self.folder / _RECORD, msgpack.encode(self.record))

    def remove(self) -> None:
        (self.folder / _RECORD).unlink(missing_ok=True)
        scratch.remove(self.folder)

    @cached_property
    def spec(self) -> JobSpec:
        return self.record.start.spec()

    @property
    def in_scratch(self) -> bool:
        return self.spec.folder is None or self.spec.transfer is not Transfer.NEVER

    def stage(self, cache: Cache) -> None:
        """Lay out what the pool is to be sent."""
        start, work = self.record.start, self.job_folder / scripts.WORK
        work.mkdir(mode=0o700, parents=True, exist_ok=True)
        if to_stage := self.spec if self.in_scratch else scratch.for_sent_stdin(self.spec):
            scratch.stage(to_stage, start.launch.saved, work, cache)
        run = scripts.run_script(self.spec, start, in_scratch=self.in_scratch)
        for name, text in ((scripts.RUN, run), (scripts.PACK, scripts.pack_script(self.spec))):
            (self.job_folder / name).write_text(text, encoding="utf-8")
            (self.job_folder / name).chmod(0o700)

    def collect(self, report: Report, sender: Sender) -> None:
        """Complete the report of a job that ran, from what was retrieved of it."""
        back = self.job_folder / scripts.BACK
        for note, ending in _ENDING_OF_NOTE.items():
            if (back / note).is_file():
                report.ending, report.exit_code = ending, None
                with (back / note).open(errors="replace") as file:
                    report.message = file.read(1000)
                return
        report.notes = _entries(back / scripts.NOTES)
        if not self.in_scratch:
            return
        if names := _entries(back / scripts.UNRETURNABLE):
            report.notes.append(unreturnable_note(sorted(names)))
        files = back / scripts.FILES
        files.mkdir(parents=True, exist_ok=True)
        for ours, theirs in zip(STREAM_FILES, description.STREAM_FILES, strict=True):
            (self.job_folder / theirs).touch()
            (files / ours).unlink(missing_ok=True)
            (files / ours).hardlink_to(self.job_folder / theirs)
        # No file has the time of staging, as only the new and the changed came back.
        results.collect(harvest_for(self.spec, files, uid=os.geteuid()), report, sender)

    def output(self) -> Iterator[OutputPiece]:
        """The start and the end of each stream that came back."""
        for stream, name in zip(Stream, description.STREAM_FILES, strict=True):
            if (path := self.job_folder / name).is_file():
                with path.open("rb") as file:
                    tail = max(OUTPUT_KEPT_BYTES, path.stat().st_size - OUTPUT_KEPT_BYTES)
                    for offset in (0, tail):
                        if data := os.pread(file.fileno(), OUTPUT_KEPT_BYTES, offset):
                            yield OutputPiece(self.container, stream, offset, data)


def _entries(path: Path) -> list[str]:
    if not path.is_file():
        return []
    with path.open(errors="replace") as file:
        return file.read(_LISTED_CHARACTERS).split("\0")[:-1]
