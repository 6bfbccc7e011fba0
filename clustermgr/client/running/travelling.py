"""The files that `run` sends along: those of --send, the program and the jobs' input."""

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from clustermgr.client.connection import Connection
from clustermgr.client.files import ProgressBar, Uploads, no_progress_bar
from clustermgr.client.follower.tickets import parents_of
from clustermgr.client.running import programs, redirections
from clustermgr.client.running.sweeps import Sweep, template
from clustermgr.client.variables import GIT_COMMIT
from clustermgr.core.placeholders import literal
from clustermgr.core.specs import Source, Submission, Transfer

STREAM_INPUT = ".clustermgr-stdin"


class RunFiles:
    """Adds them to a submission."""

    def __init__(
        self,
        submission: Submission,
        sweep: Sweep,
        folder: Path,
        warn: Callable[[str], None],
        *,
        dry_run: bool,
    ) -> None:
        self._submission, self._sweep, self._folder = submission, sweep, folder
        self._warn = warn
        self._in_scratch = submission.transfer is Transfer.ALWAYS
        self._uploads = Uploads(dry_run=dry_run)
        self.follows_parents = bool(parents_of(submission))
        self._uploads.follows_parents = self.follows_parents
        self._spool: IO[bytes] | None = None

    def add(self, send: Sequence[str], program: str, stdin: str | None) -> None:
        submission, paths = self._submission, [*send]
        sources = [self._source(path, literal) for path in send]
        if self._in_scratch:
            paths += (own := self._program(program))
            sources += (self._source(path, literal) for path in own)
        is_stream = bool(stdin and redirections.is_stream(stdin))
        if stdin and not is_stream:
            submission.stdin = template(stdin)
            if self._in_scratch and stdin != os.devnull:
                paths += self._input_files(stdin)
                sources.append(self._source(stdin, template))
        inputs = self._uploads.inputs_for(paths, self._folder)
        if stdin and is_stream and not self._uploads.dry_run:
            self._spool = redirections.spool(stdin)
            inputs += self._uploads.add(self._spool.name, STREAM_INPUT)
            submission.stdin_input = STREAM_INPUT
        submission.inputs = [replace(entry, name=literal(entry.name)) for entry in inputs]
        if self.follows_parents:
            submission.sources = sources
        if awaited := self._uploads.awaited_notice():
            self._warn(awaited)

    def add_snapshot(self, command: Sequence[str]) -> None:
        """Call it after `add`. These files have no source, so nothing ever replaces them."""
        from clustermgr.client.running import snapshots  # late: few runs take one

        submission, folder = self._submission, self._folder
        sent = {entry.name for entry in submission.inputs}
        names = [
            name for name in snapshots.source_files(folder, self._warn) if literal(name) not in sent
        ]
        copies = self._uploads.inputs_for(names, folder)
        submission.inputs += (replace(entry, name=literal(entry.name)) for entry in copies)
        if commit := snapshots.commit_of(folder):
            submission.env[GIT_COMMIT] = commit
        if search_path := snapshots.python_path(folder, submission.env.get("PYTHONPATH")):
            submission.env["PYTHONPATH"] = search_path
        present = [entry.name for entry in submission.inputs]
        for text in snapshots.stray_paths(command[1:], folder, present):
            self._warn(text)
        if self.follows_parents and not submission.sources:
            self._warn(
                "the snapshot is of the files as they are now. Name parents' results with --send."
            )

    def upload(self, connection: Connection, progress_bar: ProgressBar = no_progress_bar) -> None:
        with self._spool or nullcontext():
            if self._spool and not self._in_scratch:
                # An older server takes the same fields, and its nodes would give the job no input.
                connection.require_current("--stdin from a pipe, without --send,")
            if self._uploads.awaited_notice():
                connection.require_current("Sending a file that does not exist yet")
            self._uploads.send(connection, progress_bar)
        if self._submission.sources:
            self._submission.sources_age_seconds = self._uploads.age_seconds

    def _source(self, path: str, encode: Callable[[str], str]) -> Source:
        whole = os.path.normpath(os.path.join(literal(str(self._folder)), encode(path)))
        return Source(name=encode(Uploads.name_for(path, self._folder)), path=whole)

    def _program(self, program: str) -> list[str]:
        submission = self._submission
        if search_path := submission.env.get("PATH"):
            submission.env["PATH"] = os.pathsep.join(map(_anchored, search_path.split(os.pathsep)))
        if programs.is_local(program) and not programs.is_installed(os.path.dirname(program)):
            return [program]
        if "/" in program and not os.path.isabs(program) and os.path.isfile(program):
            # Not resolved: a virtual environment's python is a link that leads out of it.
            path = os.path.abspath(program)
            submission.command[0] = literal(path)
            self._warn(f"{program} cannot travel by itself, so nodes need it at {path}.")
        return []

    def _input_files(self, stdin: str) -> list[str]:
        self._submission.stdin_input = template(Uploads.name_for(stdin, self._folder))
        return list(
            dict.fromkeys(self._sweep.each(stdin) if self._sweep.varies(stdin) else [stdin])
        )


def _anchored(entry: str) -> str:
    """From a scratch folder, `.venv/bin` on the PATH would be passed over for the system's."""
    is_lost = not os.path.isabs(entry) and programs.is_installed(entry)
    return literal(os.path.abspath(entry)) if is_lost else entry
