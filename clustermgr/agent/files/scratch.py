"""Scratch folders: one per container, filled by the agent and then handed to the job's account."""

import errno
import os
import pwd
import shutil
import stat
import subprocess
import time
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from clustermgr.agent.files.cache import Cache
from clustermgr.agent.files.results import Harvest, harvest_for
from clustermgr.core.errors import BadInput, Refused
from clustermgr.core.messages import ResultFile
from clustermgr.core.specs import Input, JobSpec

DEFAULT_BASE = Path("/var/tmp")  # /tmp is often memory
_NAME_ERRORS = (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)


class BadTransfer(Refused):
    """The job's own files are at fault."""


def scratch_root(state: Path, chosen: Path | None) -> Path:
    """Other accounts cannot enter the state folder, so root's scratch folders lie elsewhere."""
    if chosen is None and os.geteuid() != 0:
        return state / "scratch"
    if chosen and os.geteuid() == 0 and not _anyone_can_reach(chosen):
        raise BadInput(
            f"Jobs' accounts cannot enter {chosen}. Give --scratch a folder that they can."
        )
    temporary = Path(os.environ.get("TMPDIR") or DEFAULT_BASE)
    base = chosen or (temporary if _anyone_can_reach(temporary) else DEFAULT_BASE)
    return base.resolve() / f"clustermgr-scratch-{zlib.crc32(os.fsencode(state)):08x}"


def _anyone_can_reach(folder: Path) -> bool:
    real = folder.resolve()
    return real.is_dir() and all(
        path.stat().st_mode & stat.S_IXOTH for path in (real, *real.parents)
    )


def stage(
    spec: JobSpec, saved: list[ResultFile], folder: Path, cache: Cache, account: str | None = None
) -> Harvest:
    """Until the last line the folder is ours alone, so no link can be planted in our way."""
    owner = _owner(account)
    _make_root(folder.parent)
    remove(folder)
    folder.mkdir(mode=0o700)
    staged_at = int(time.time()) - 2
    restored = _restored(spec, saved)
    for entry in (*spec.inputs, *restored):
        try:
            _place(entry, folder, spec, cache, staged_at)
        except Refused as error:
            raise BadTransfer(f'the input "{entry.name}" cannot be put in place: {error}') from None
    if account:
        for parent, folders, files in os.walk(folder, topdown=False):
            for name in (*folders, *files):
                os.chown(os.path.join(parent, name), *owner)
        os.chown(folder, *owner)
    inputs = {entry.name for entry in spec.inputs} - {entry.name for entry in restored}
    return harvest_for(spec, folder, uid=owner[0], staged_at=staged_at, inputs=inputs)


def _owner(account: str | None) -> tuple[int, int]:
    if account is None:
        return os.geteuid(), os.getegid()
    try:
        user = pwd.getpwnam(account)
    except KeyError:
        raise Refused(
            f'this node has no Unix account "{account}". Ask an administrator to add it.'
        ) from None
    return user.pw_uid, user.pw_gid


def _make_root(root: Path) -> None:
    root.mkdir(mode=0o700, exist_ok=True)
    if not _is_ours(root):
        raise PermissionError(f"{root} belongs to another account; remove it, or give --scratch")
    root.chmod(0o711)


def _is_ours(root: Path) -> bool:
    """In a public folder anyone could have made it first, perhaps as a link."""
    with suppress(OSError):
        found = root.lstat()
        return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
    return False


def _restored(spec: JobSpec, saved: list[ResultFile]) -> list[Input]:
    """What an earlier attempt left, under the names that it had in its own scratch folder."""
    names = {target: name for name, target in spec.output_remaps.items()}
    return [
        Input(name, result.digest, executable=result.executable)
        for result in saved
        if result.path not in (spec.stdout, spec.stderr)
        and _stays_inside(name := names.get(result.path, result.path))
    ]


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return (
        bool(path.parts) and not path.is_absolute() and ".." not in path.parts and "\0" not in name
    )


def _place(entry: Input, folder: Path, spec: JobSpec, cache: Cache, staged_at: int) -> None:
    if not _stays_inside(entry.name):
        raise Refused("its name leads out of the job's folder.")
    path = folder / entry.name
    try:
        (path.parent if entry.digest or entry.url else path).mkdir(parents=True, exist_ok=True)
        if not entry.digest and not entry.url:
            return
        with path.open("wb") as copy:  # the starter downloads a URL into its empty file
            if entry.digest:
                with cache.open(entry.digest) as original:
                    shutil.copyfileobj(original, copy, 2**20)
    except OSError as error:
        if error.errno in _NAME_ERRORS:
            raise Refused(f"{error.strerror}.") from None
        raise
    path.chmod(0o755 if entry.executable or entry.name == spec.executable_input else 0o644)
    os.utime(path, (staged_at, staged_at))


def remove(folder: Path) -> None:
    """With whatever the job left in it. Unlike rmtree, rm copes with any depth."""
    if not _is_ours(folder.parent):
        return
    try:
        folder.rmdir()
    except FileNotFoundError:
        pass
    except OSError:
        if not _quietly("rm", "-rf", "--", folder) and os.geteuid() != 0:
            _quietly("chmod", "-R", "u+rwX", "--", folder)
            _quietly("rm", "-rf", "--", folder)


def leftovers(root: Path, in_use: set[str]) -> list[Path]:
    """The folders of containers that were forgotten while no agent was there to remove them."""
    with suppress(OSError):
        if _is_ours(root):
            return [folder for folder in root.iterdir() if str(folder) not in in_use]
    return []


def _quietly(*command: str | Path) -> bool:
    return subprocess.run(command, stderr=subprocess.DEVNULL).returncode == 0
