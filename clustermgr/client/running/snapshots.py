"""--snapshot: which of a folder's files are its source, and which commit they are."""

import heapq
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from clustermgr.core.errors import BadInput
from clustermgr.core.units import format_size

MOST_FILES = 10_000
MOST_BYTES = 100 * 2**20
_NEVER_SOURCE = ("__pycache__", "node_modules")


def source_files(folder: Path, warn: Callable[[str], None]) -> list[str]:
    """Relative paths: git's tracked and unignored files, or outside git all that are not hidden."""
    sizes: dict[str, int] = {}
    for name in _listed(folder):
        if (path := folder / name).is_file():
            sizes[name] = path.stat().st_size
        elif path.is_dir():
            warn(f"{name} is a link to a folder, so it is not in the snapshot.")
        if len(sizes) > MOST_FILES:
            raise _too_large(f"more than {MOST_FILES:,} files", folder)
    if (total := sum(sizes.values())) > MOST_BYTES:
        largest = ", ".join(heapq.nlargest(3, sizes, key=sizes.__getitem__))
        limit = format_size(MOST_BYTES / 2**20)
        raise _too_large(
            f"{format_size(total / 2**20)}, and {limit} is the most. The largest are {largest}",
            folder,
        )
    if not sizes:
        raise BadInput(f"{folder} has no source files, so there is nothing for --snapshot to copy.")
    return list(sizes)


def commit_of(folder: Path) -> str | None:
    """The hash, with "-dirty" if the folder's files are not that commit's."""
    commit = _is_in_git(folder) and _git(folder, "rev-parse", "--verify", "--quiet", "HEAD")
    if not commit:
        return None
    changes = _git(folder, "status", "--porcelain", "--untracked-files=normal", ".")
    return commit.strip() + ("-dirty" if changes else "")


def python_path(folder: Path, inherited: str | None) -> str:
    """The copy's packages must come before the folder's own, which `pip install -e` points at."""
    entries = inherited.split(os.pathsep) if inherited else []
    entries = [os.path.relpath(e, folder) if Path(e).is_relative_to(folder) else e for e in entries]
    if any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")):
        entries.append("src" if (folder / "src").is_dir() else ".")
    return os.pathsep.join(dict.fromkeys(entries))


def stray_paths(words: Sequence[str], folder: Path, copied: list[str]) -> Iterator[str]:
    """A warning for each argument that names something here, and will not find it in the copy."""
    present = {str(each) for name in copied for each in (Path(name), *Path(name).parents)}
    for word in dict.fromkeys(word.rpartition("=")[2] for word in words):
        name = os.path.relpath(folder / word, folder)
        if not word or not os.path.lexists(folder / word):
            continue
        if os.path.isabs(word) and name in present and name != ".":
            yield f"{word} is the live file, not the snapshot's. Write {name}."
        elif not os.path.isabs(word) and name not in present:
            yield f"{word} is not in the snapshot. Give its absolute path, or add --send {word}."


def _too_large(figure: str, folder: Path) -> BadInput:
    return BadInput(
        f"A snapshot of {folder} would have {figure}. "
        "In a git repository, what .gitignore names is left out."
    )


def _listed(folder: Path) -> Iterator[str]:
    if not _is_in_git(folder):
        yield from _walked(folder)
        return
    listing = _git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in dict.fromkeys(filter(None, listing.split("\0"))):
        inner = folder / name
        if inner.is_symlink() or not inner.is_dir():
            yield name
        elif (inner / ".git").exists():  # a submodule
            yield from (os.path.join(name, own) for own in _listed(inner))


def _walked(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        kept = [name for name in folders if _may_hold_source(Path(parent, name))]
        folders[:] = sorted(kept)
        links = [name for name in kept if os.path.islink(os.path.join(parent, name))]
        for name in sorted([*files, *links]):
            if not name.startswith("."):
                yield os.path.relpath(os.path.join(parent, name), folder)


def _may_hold_source(folder: Path) -> bool:
    is_environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
    return not (folder.name.startswith(".") or folder.name in _NEVER_SOURCE or is_environment)


def _is_in_git(folder: Path) -> bool:
    return any((each / ".git").exists() for each in (folder, *folder.parents))


def _git(folder: Path, *arguments: str) -> str:
    """A command that fails without a word has found nothing."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise BadInput(
            "--snapshot needs git, to tell which files are ignored. Install it."
        ) from None
    if done.returncode and done.stderr:
        cause = done.stderr.decode(errors="replace").partition("\n")[0]
        raise BadInput(f"git cannot read {folder}: {cause}")
    return os.fsdecode(done.stdout)
