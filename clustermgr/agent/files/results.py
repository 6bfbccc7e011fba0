"""Which of a scratch folder's files go home, by HTCondor's rules, and reading them safely."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from enum import Enum, auto
from io import BufferedReader
from itertools import islice
from pathlib import Path, PurePosixPath

from clustermgr.agent.files.confined import Found, Unfit, find_inside
from clustermgr.core.errors import Refused
from clustermgr.core.messages import Message, Report, ResultFile
from clustermgr.core.specs import JobSpec, OutputMode, ReturnOutputs
from clustermgr.core.states import Ending

STREAM_FILES = ("_condor_stdout", "_condor_stderr")
MAX_RESULTS = 20_000
MAX_DEPTH = 100
NAMES_IN_A_NOTE = 5
_NOT_MADE = "the job did not make it"

Upload = Callable[[BufferedReader], str]


class Harvest(Message):
    """What to bring home. The keeper keeps it, so that any later agent can finish the work."""

    folder: str
    uid: int
    staged_at: int
    inputs: set[str] = set()  # the files and folders that stay behind unless they were changed
    streams: dict[str, str] = {}  # each stream's file, and the path that the user named for it
    outputs: list[str] | None = None
    remaps: dict[str, str] = {}
    preserve_relative_paths: bool = False
    when: ReturnOutputs = ReturnOutputs.ON_EXIT
    success_exit_code: int = 0
    return_folders: bool = False
    streams_if_stopped: bool = False  # because the next attempt continues them


def stream_files(spec: JobSpec) -> tuple[str | None, str | None]:
    """Where stdout and stderr go in a scratch folder, if the job names files for them."""
    out, err = STREAM_FILES
    places = {spec.stderr: err, spec.stdout: out, os.devnull: os.devnull, None: None}
    return places[spec.stdout], places[spec.stderr]


def harvest_for(spec: JobSpec, folder: Path, uid: int, staged_at: int = 0) -> Harvest:
    named = zip(stream_files(spec), (spec.stdout, spec.stderr), strict=True)
    inputs = [PurePosixPath(entry.name) for entry in spec.inputs]
    return Harvest(
        folder=str(folder),
        uid=uid,
        staged_at=staged_at,
        inputs={str(place) for path in inputs for place in (path, *path.parents[:-1])},
        streams={file: path for file, path in named if file and path and file in STREAM_FILES},
        outputs=spec.outputs,
        remaps=spec.output_remaps,
        preserve_relative_paths=spec.preserve_relative_paths,
        when=spec.return_outputs,
        success_exit_code=spec.success_exit_code,
        return_folders=spec.return_folders,
        streams_if_stopped=spec.output_mode is OutputMode.CONTINUE,
    )


def collect(harvest: Harvest, report: Report, upload: Upload) -> None:
    """Upload what should go home, and list it in the report."""
    evicted = report.ending is Ending.STOPPED
    succeeded = report.ending is Ending.EXITED and report.exit_code == harvest.success_exit_code
    if report.started_at is None or report.ending is Ending.LOST:
        return
    collector = _Collector(harvest, upload, as_checkpoint=evicted)
    if not evicted or harvest.streams_if_stopped:
        collector.take_streams()
    if evicted:
        wanted = harvest.when is ReturnOutputs.ON_EXIT_OR_EVICT
    else:
        wanted = succeeded or harvest.when is not ReturnOutputs.ON_SUCCESS
    if wanted:
        collector.take_outputs()
    report.results = list(collector.results.values())
    report.notes = [*report.notes, *collector.notes]
    problems = [
        f"output {_quoted(name)} cannot be returned: {why}" for name, why in collector.failed
    ]
    # A job that failed is expected to lack outputs, and its own failure says more.
    if problems and succeeded:
        report.ending, report.message = Ending.TRANSFER_FAILED, f"the {problems[0]}"
    elif unexpected := [text for text in problems if not text.endswith(_NOT_MADE)]:
        report.notes.append(f"The {unexpected[0].rstrip('.')}.")


def unreturnable_note(names: list[str]) -> str:
    return (
        f"Left behind on its node: {_listed(names)}. "
        "Pipes, closed folders, and links to anything but the job's own files do not come back."
    )


def _listed(names: list[str]) -> str:
    shown, more = ", ".join(map(_quoted, names[:NAMES_IN_A_NOTE])), len(names) - NAMES_IN_A_NOTE
    return f"{shown} and {more:,} more" if more > 0 else shown


def _quoted(name: str) -> str:
    return '"' + name.encode(errors="replace").decode() + '"'


class _Kind(Enum):
    FILE = auto()
    EMPTY_FOLDER = auto()
    UNFIT = auto()


class _Collector:
    def __init__(self, harvest: Harvest, upload: Upload, *, as_checkpoint: bool) -> None:
        self._harvest, self._upload = harvest, upload
        # A checkpoint goes back into a scratch folder, so its files keep their names and places.
        self._remaps = {} if as_checkpoint else harvest.remaps
        self._keep_paths = as_checkpoint or harvest.preserve_relative_paths
        self.results: dict[str, ResultFile] = {}
        self.failed: list[tuple[str, str]] = []  # what should have gone, and why it did not
        self.notes: list[str] = []

    def take_streams(self) -> None:
        for name, target in self._harvest.streams.items():
            self._take(name, target)

    def take_outputs(self) -> None:
        if self._harvest.outputs is None:
            self._take_what_is_new()
        for entry in self._harvest.outputs or ():
            path = PurePosixPath(entry)
            if path.is_absolute() or ".." in path.parts:
                self._complain(entry, "it is outside the job's folder")
            elif self._keep_paths:
                self._take(str(path), self._remaps.get(entry, str(path)))
            else:
                target = "." if entry.endswith("/") else path.name or "."
                self._take(str(path), self._remaps.get(entry) or self._remaps.get(target, target))

    def _take_what_is_new(self) -> None:
        try:
            with self._find(".") as folder:
                names = sorted(set(os.listdir(folder.handle)) - set(STREAM_FILES))
        except (OSError, Unfit):
            self._complain(".", "the job's folder was removed or closed")
            return
        files, folders, unfit = [], [], []
        for name in names:
            for path, kind in islice(self._news_in(name), MAX_RESULTS + 1):
                if not self._harvest.return_folders and path != name:
                    if kind is _Kind.EMPTY_FOLDER:
                        continue
                    folders.append(f"{name}/")
                    break
                if kind is _Kind.UNFIT:
                    unfit.append(path)
                elif kind is _Kind.FILE or self._harvest.return_folders:
                    files.append(path)
        # Shallow files first, and one too many, so that going past the limit is named.
        for path in sorted(files, key=lambda path: path.count("/"))[: MAX_RESULTS + 1]:
            self._take(path, self._remaps.get(path, path), path.count("/"))
        if folders:
            self.notes.append(
                f"Left behind on its node: what it wrote in {_listed(folders)}. "
                "Folders come back only if transfer_output_files names them."
            )
        if unfit:
            self.notes.append(unreturnable_note(unfit))

    def _news_in(self, name: str) -> Iterator[tuple[str, _Kind]]:
        """What the job made or changed, at or below a name."""
        harvest, children = self._harvest, None
        try:
            with self._find(name) as found:
                is_input, status = name in harvest.inputs, found.status
                if stat.S_ISDIR(status.st_mode) and found.is_link:
                    raise Unfit
                if stat.S_ISDIR(status.st_mode) and name.count("/") <= MAX_DEPTH:
                    children = sorted(os.listdir(found.handle))
        except (OSError, Unfit):
            yield name, _Kind.UNFIT
            return
        if children is None and not (is_input and status.st_mtime == harvest.staged_at):
            yield name, _Kind.FILE
        elif children == [] and not is_input:
            yield name, _Kind.EMPTY_FOLDER
        for child in children or ():
            yield from self._news_in(f"{name}/{child}")

    def _take(self, name: str, target: str, depth: int = 0) -> None:
        children: list[str] = []
        try:
            if len(self.results) >= MAX_RESULTS or depth > MAX_DEPTH:
                raise Unfit(
                    f"a job may return {MAX_RESULTS:,} files, {MAX_DEPTH} folders deep. "
                    "Pack them into an archive"
                )
            target.encode()
            with self._find(name) as found:
                if stat.S_ISREG(found.status.st_mode):
                    with open(found.handle, "rb") as file:
                        executable = bool(found.status.st_mode & stat.S_IXUSR)
                        self.results[target] = ResultFile(target, self._upload(file), executable)
                elif depth and found.is_link:  # it could lead back to its own parent
                    raise Unfit("it is a link to a folder")
                elif not (children := sorted(os.listdir(found.handle))) and target != ".":
                    self.results[target] = ResultFile(target)
        except FileNotFoundError:
            self._complain(name, _NOT_MADE)
        except UnicodeEncodeError:
            self._complain(name, "its name is not UTF-8")
        except OSError as error:
            self._complain(name, str(error.strerror).lower())
        except (Unfit, Refused, ValueError) as error:
            self._complain(name, str(error))
        for child in children:
            if (source := str(PurePosixPath(name, child))) not in STREAM_FILES:
                path = str(PurePosixPath(target, child))
                self._take(source, self._remaps.get(path, path), depth + 1)

    def _find(self, name: str) -> AbstractContextManager[Found]:
        return find_inside(self._harvest.folder, name, self._harvest.uid)

    def _complain(self, name: str, cause: str) -> None:
        self.failed.append((name, cause))
