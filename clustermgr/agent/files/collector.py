"""Finding a job's files by HTCondor's rules, and uploading them."""

import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager
from enum import Enum, auto
from itertools import islice
from pathlib import PurePosixPath

from clustermgr.agent.files.confined import Found, Unfit, find_inside
from clustermgr.agent.files.harvest import STREAM_FILES, Harvest
from clustermgr.agent.files.sender import Sender
from clustermgr.core.errors import Refused
from clustermgr.core.messages import ResultFile

MAX_RESULTS = 20_000
MAX_DEPTH = 100
NAMES_IN_A_NOTE = 5
PYTHON_CACHE = "__pycache__"  # no result, and every job of a sweep would write over the others'
NOT_MADE = "the job did not make it"


def unreturnable_note(names: list[str]) -> str:
    return (
        f"Left behind on its node: {_listed(names)}. "
        "Pipes, closed folders, and links to anything but the job's own files do not come back."
    )


def _listed(names: list[str]) -> str:
    shown, more = ", ".join(map(quoted, names[:NAMES_IN_A_NOTE])), len(names) - NAMES_IN_A_NOTE
    return f"{shown} and {more:,} more" if more > 0 else shown


def quoted(name: str) -> str:
    return '"' + name.encode(errors="replace").decode() + '"'


class _Kind(Enum):
    FILE = auto()
    EMPTY_FOLDER = auto()
    UNFIT = auto()


class Collector:
    def __init__(self, harvest: Harvest, sender: Sender, *, in_place: bool) -> None:
        """`in_place` keeps names and places, for files that go back into a scratch folder."""
        self._harvest, self._sender = harvest, sender
        self._remaps = {} if in_place else harvest.remaps
        self._keep_paths = in_place or harvest.preserve_relative_paths
        self.results: dict[str, ResultFile] = {}
        self.failed: list[tuple[str, str]] = []  # what should have gone, and why it did not
        self.notes: list[str] = []
        self._changed_at: dict[str, int] = {}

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

    def take_checkpoint(self) -> None:
        for path in map(PurePosixPath, self._harvest.checkpoint):
            self._take(str(path), str(path), follow=True)

    def finish(self) -> None:
        """Only now is it known which of the small files the server takes."""
        refusals = self._sender.flush()
        for target, file in list(self.results.items()):
            if file.digest in refusals:
                del self.results[target]
                self._complain(target, refusals[file.digest])

    def oldest_first(self) -> list[ResultFile]:
        return sorted(self.results.values(), key=lambda file: self._changed_at.get(file.path, 0))

    def _take_what_is_new(self) -> None:
        try:
            with self._find(".") as folder:
                names = [each for each in self._touched_in(folder, "") if each not in STREAM_FILES]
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
        if os.path.basename(name) == PYTHON_CACHE:
            return
        try:
            with self._find(name) as found:
                is_input, status = name in harvest.inputs, found.status
                if stat.S_ISDIR(status.st_mode) and found.is_link:
                    raise Unfit
                if stat.S_ISDIR(status.st_mode) and name.count("/") <= MAX_DEPTH:
                    children = self._touched_in(found, f"{name}/")
        except (OSError, Unfit):
            yield name, _Kind.UNFIT
            return
        if children is None and not (is_input and status.st_mtime == harvest.staged_at):
            yield name, _Kind.FILE
        elif children == [] and not is_input:
            yield name, _Kind.EMPTY_FOLDER
        for child in children or ():
            yield from self._news_in(f"{name}/{child}")

    def _touched_in(self, folder: Found, prefix: str) -> list[str]:
        """Its names, less the inputs that are as they came: finding each takes 10 times as long."""

        def is_as_staged(entry: os.DirEntry[str]) -> bool:
            return (
                prefix + entry.name in self._harvest.inputs
                and entry.is_file(follow_symlinks=False)
                and entry.stat(follow_symlinks=False).st_mtime == self._harvest.staged_at
            )

        with os.scandir(folder.handle) as entries:
            return sorted(entry.name for entry in entries if not is_as_staged(entry))

    def _take(self, name: str, target: str, depth: int = 0, *, follow: bool = False) -> None:
        """With `follow`, a link to a folder, such as `latest`, is taken as a copy of it."""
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
                        self.results[target] = ResultFile(
                            target, self._sender.add(file), executable
                        )
                    self._changed_at[target] = found.status.st_mtime_ns
                elif depth and found.is_link and not follow:  # it could lead back to its own parent
                    raise Unfit("it is a link to a folder")
                elif not (children := sorted(os.listdir(found.handle))) and target != ".":
                    self.results[target] = ResultFile(target)
                follow = follow and not (depth and found.is_link)
        except FileNotFoundError:
            self._complain(name, NOT_MADE)
        except UnicodeEncodeError:
            self._complain(name, "its name is not UTF-8")
        except OSError as error:
            self._complain(name, str(error.strerror).lower())
        except (Unfit, Refused, ValueError) as error:
            self._complain(name, str(error))
        for child in children:
            if (source := str(PurePosixPath(name, child))) not in STREAM_FILES:
                path = str(PurePosixPath(target, child))
                self._take(source, self._remaps.get(path, path), depth + 1, follow=follow)

    def _find(self, name: str) -> AbstractContextManager[Found]:
        return find_inside(self._harvest.folder, name, self._harvest.uid)

    def _complain(self, name: str, cause: str) -> None:
        self.failed.append((name, cause))
