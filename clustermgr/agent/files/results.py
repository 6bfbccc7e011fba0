"""Which of a scratch folder's files go home, by HTCondor's rules, and reading them safely."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from io import BufferedReader
from pathlib import Path, PurePosixPath

from clustermgr.agent.files.confined import Found, Unfit, find_inside
from clustermgr.core.errors import Refused
from clustermgr.core.messages import Message, Report, ResultFile
from clustermgr.core.specs import JobSpec, ReturnOutputs
from clustermgr.core.states import Ending

STREAM_FILES = ("_condor_stdout", "_condor_stderr")
MAX_RESULTS = 20_000
MAX_DEPTH = 100

Upload = Callable[[BufferedReader], str]


class Harvest(Message):
    """What to bring home. The keeper keeps it, so that any later agent can finish the work."""

    folder: str
    uid: int
    staged_at: int
    inputs: set[str] = set()  # top-level names that stay behind unless they were changed
    streams: dict[str, str] = {}  # each stream's file, and the path that the user named for it
    outputs: list[str] | None = None
    remaps: dict[str, str] = {}
    preserve_relative_paths: bool = False
    when: ReturnOutputs = ReturnOutputs.ON_EXIT
    success_exit_code: int = 0


def stream_files(spec: JobSpec) -> tuple[str | None, str | None]:
    """Where stdout and stderr go in a scratch folder, if the job names files for them."""
    out, err = STREAM_FILES
    places = {spec.stderr: err, spec.stdout: out, os.devnull: os.devnull, None: None}
    return places[spec.stdout], places[spec.stderr]


def harvest_for(
    spec: JobSpec, folder: Path, *, uid: int, staged_at: int = 0, inputs: Iterable[str] = ()
) -> Harvest:
    named = zip(stream_files(spec), (spec.stdout, spec.stderr), strict=True)
    return Harvest(
        folder=str(folder),
        uid=uid,
        staged_at=staged_at,
        inputs={name for name in inputs if "/" not in name},
        streams={file: path for file, path in named if file and path and file in STREAM_FILES},
        outputs=spec.outputs,
        remaps=spec.output_remaps,
        preserve_relative_paths=spec.preserve_relative_paths,
        when=spec.return_outputs,
        success_exit_code=spec.success_exit_code,
    )


def collect(harvest: Harvest, report: Report, upload: Upload) -> None:
    """Upload what should go home, and list it in the report."""
    evicted = report.ending is Ending.STOPPED
    succeeded = report.ending is Ending.EXITED and report.exit_code == harvest.success_exit_code
    if report.started_at is None or report.ending is Ending.LOST:
        return
    if evicted and harvest.when is not ReturnOutputs.ON_EXIT_OR_EVICT:
        return
    collector = _Collector(harvest, upload, as_checkpoint=evicted)
    if not evicted:
        collector.take_streams()
    if succeeded or harvest.when is not ReturnOutputs.ON_SUCCESS:
        collector.take_outputs()
    report.results = list(collector.results.values())
    # A job that failed is expected to lack outputs, and its own failure says more.
    if collector.problem and succeeded:
        report.ending, report.message = Ending.TRANSFER_FAILED, collector.problem


class _Collector:
    def __init__(self, harvest: Harvest, upload: Upload, *, as_checkpoint: bool) -> None:
        self._harvest, self._upload = harvest, upload
        # A checkpoint goes back into a scratch folder, so its files keep their names and places.
        self._remaps = {} if as_checkpoint else harvest.remaps
        self._keep_paths = as_checkpoint or harvest.preserve_relative_paths
        self.results: dict[str, ResultFile] = {}
        self.problem = ""

    def take_streams(self) -> None:
        for name, target in self._harvest.streams.items():
            self._take(name, target)

    def take_outputs(self) -> None:
        if self._harvest.outputs is None:
            for name in self._new_files():
                self._take(name, self._remaps.get(name, name))
        for entry in self._harvest.outputs or ():
            path = PurePosixPath(entry)
            if path.is_absolute() or ".." in path.parts:
                self._complain(entry, "it is outside the job's folder")
            elif self._keep_paths:
                self._take(str(path), self._remaps.get(entry, str(path)))
            else:
                target = "." if entry.endswith("/") else path.name or "."
                self._take(str(path), self._remaps.get(entry) or self._remaps.get(target, target))

    def _new_files(self) -> Iterator[str]:
        harvest = self._harvest
        try:
            with self._find(".") as folder:
                names = sorted(os.listdir(folder.handle))
        except (OSError, Unfit):
            self._complain(".", "the job removed or closed its own folder")
            return
        for name in names:
            try:
                with self._find(name) as found:
                    status = found.status
            except (OSError, Unfit):
                continue  # nobody asked for a pipe, or for a link that leads elsewhere
            changed = name not in harvest.inputs or status.st_mtime != harvest.staged_at
            if changed and stat.S_ISREG(status.st_mode) and name not in STREAM_FILES:
                yield name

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
            self._complain(name, "the job did not make it")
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
        shown = name.encode(errors="replace").decode()
        self.problem = self.problem or f'the output "{shown}" cannot be returned: {cause}'
