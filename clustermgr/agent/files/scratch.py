"""Scratch folders: one per container, filled by the agent and then handed to the job's account."""

import errno
import os
import pwd
import shutil
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from clustermgr.agent.executor import CannotRun
from clustermgr.agent.files.cache import Cache
from clustermgr.agent.files.confined import is_our_folder
from clustermgr.agent.files.harvest import Harvest, harvest_for
from clustermgr.core.errors import Refused
from clustermgr.core.messages import ResultFile
from clustermgr.core.specs import Input, JobSpec
from clustermgr.core.states import Ending

_NAME_ERRORS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


def for_sent_stdin(spec: JobSpec) -> JobSpec | None:
    """A job in its submitter's folder needs a scratch folder only to hold what was piped to it."""
    if spec.stdin or not spec.stdin_input:
        return None
    inputs = [entry for entry in spec.inputs if entry.name == spec.stdin_input]
    return JobSpec(command=spec.command, inputs=inputs, outputs=[])


def stage(
    spec: JobSpec,
    saved: list[ResultFile],
    folder: Path,
    cache: Cache,
    owner: pwd.struct_passwd | None = None,
) -> Harvest:
    """Until the last line the folder is ours alone, so no link can be planted in our way."""
    remove(folder)
    folder.mkdir(mode=0o700)
    staged_at = int(time.time()) - 2
    restored = _restored(spec, saved)
    with ExitStack() as undo:
        undo.callback(remove, folder)
        # A job may pick its newest checkpoint by time, so those files keep their order.
        times = [staged_at] * len(spec.inputs) + [*range(staged_at - len(restored), staged_at)]
        entries = [*spec.inputs, *restored]
        contents = cache.small_contents([entry.digest for entry in entries])
        for entry, content, changed_at in zip(entries, contents, times, strict=True):
            try:
                _place(entry, content, folder, spec, cache, changed_at)
            except Refused as error:
                message = f'the input "{entry.name}" cannot be put in place: {error}'
                raise CannotRun(message, Ending.TRANSFER_FAILED) from None
        undo.pop_all()
    if owner:
        for parent, folders, files in os.walk(folder, topdown=False):
            for name in (*folders, *files):
                os.chown(os.path.join(parent, name), owner.pw_uid, owner.pw_gid)
        os.chown(folder, owner.pw_uid, owner.pw_gid)
    harvest = harvest_for(spec, folder, owner.pw_uid if owner else os.geteuid(), staged_at)
    harvest.inputs -= {entry.name for entry in restored}
    return harvest


def _restored(spec: JobSpec, saved: list[ResultFile]) -> list[Input]:
    """What an earlier attempt left, under the names that it had in its own scratch folder."""
    names = {target: name for name, target in spec.output_remaps.items()}
    restored = [
        Input(
            file.path if file.checkpoint else names.get(file.path, file.path),
            file.digest,
            executable=file.executable,
        )
        for file in saved
        if file.checkpoint or file.path not in (spec.stdout, spec.stderr)
    ]
    return [entry for entry in restored if _stays_inside(entry.name)]


def _stays_inside(name: str) -> bool:
    parts = set(name.split("/")) - {"", "."}
    return bool(parts) and not name.startswith("/") and ".." not in parts and "\0" not in name


def _place(
    entry: Input, content: bytes | None, folder: Path, spec: JobSpec, cache: Cache, changed_at: int
) -> None:
    """Without pathlib, which would cost more than a small file's system calls."""
    if not _stays_inside(entry.name):
        raise Refused("its name leads out of the job's folder.")
    path, is_file = os.path.normpath(f"{folder}/{entry.name}"), entry.digest or entry.url
    try:
        if not os.path.isdir(needed := os.path.dirname(path) if is_file else path):
            os.makedirs(needed)
        if not is_file:
            return
        with open(path, "wb") as copy:  # the starter downloads a URL into its empty file
            if content is not None:
                copy.write(content)
            elif entry.digest:
                with cache.open(entry.digest) as original:
                    shutil.copyfileobj(original, copy, 2**20)
    except OSError as error:
        if error.errno in _NAME_ERRORS:
            raise Refused(f"{error.strerror}.") from None
        raise
    os.chmod(path, 0o755 if entry.executable or entry.name == spec.executable_input else 0o644)
    os.utime(path, (changed_at, changed_at))


def remove(folder: Path) -> None:
    """With whatever the job left in it. Unlike rmtree, rm copes with any depth."""
    if not is_our_folder(folder.parent):
        return
    try:
        folder.rmdir()
    except FileNotFoundError:
        pass
    except OSError:
        if not _quietly("rm", "-rf", "--", folder) and os.geteuid() != 0:
            _quietly("chmod", "-R", "u+rwX", "--", folder)
            _quietly("rm", "-rf", "--", folder)


def _quietly(*command: str | Path) -> bool:
    return subprocess.run(command, stderr=subprocess.DEVNULL).returncode == 0
