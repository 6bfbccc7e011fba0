"""Finds PostgreSQL's programs, or installs conda-forge's build where the system has none."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from glob import glob
from importlib.util import find_spec
from pathlib import Path

from clustermgr.core import locks
from clustermgr.core.errors import Refused
from clustermgr.launcher.home import Home

OLDEST_MAJOR = 15
DOWNLOADED_MAJOR = 17
SYSTEM_FOLDERS = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")
# PostgreSQL resolves the real path of its own program, so as root that cannot lie in the state
# folder, which is closed to its account.
ROOT_DOWNLOADS = Path("/var/lib/clustermgr-programs")


@dataclass(frozen=True)
class Programs:
    folder: Path
    major: int


def installed(home: Home) -> list[Programs]:
    """Every usable PostgreSQL on this machine, newest first."""
    if chosen := os.environ.get("CLUSTERMGR_POSTGRES_BIN"):
        folders = [Path(chosen).expanduser().resolve()]
    else:
        folders = _system_folders()
        folders += [mark.parent / "bin" for mark in _downloads(home).glob("*/complete")]
    found = [Programs(folder, _major_in(folder)) for folder in dict.fromkeys(folders)]
    usable = [each for each in found if each.major >= OLDEST_MAJOR]
    if chosen and not usable:
        raise Refused(
            f"CLUSTERMGR_POSTGRES_BIN is {chosen}, which does not hold the `postgres` and "
            f"`initdb` of PostgreSQL {OLDEST_MAJOR} or newer."
        )
    return sorted(usable, key=lambda each: -each.major)


def newest(home: Home, at_least: int = OLDEST_MAJOR) -> Programs:
    found = installed(home)
    if found and found[0].major >= at_least:
        return found[0]
    return _download(home, max(at_least, DOWNLOADED_MAJOR))


def for_data(home: Home, data: Path, major: int) -> Programs:
    """PostgreSQL reads only the data that its own major version wrote."""
    found = installed(home)
    for programs in found:
        if programs.major == major:
            return programs
    present = f"PostgreSQL {found[0].major}" if found else "none"
    raise Refused(
        f"The data in {data} was written by PostgreSQL {major}, but this machine now has "
        f"{present}. Nothing was changed. Install PostgreSQL {major} again, or name its programs' "
        "folder in CLUSTERMGR_POSTGRES_BIN. To move on to a newer version after that: "
        f"`clustermgr backup FILE`, move {data.parent} aside, and `clustermgr restore FILE`."
    )


def _system_folders() -> list[Path]:
    folders = [Path(folder) for pattern in SYSTEM_FOLDERS for folder in glob(pattern)]
    if on_path := shutil.which("postgres"):
        folders.append(Path(on_path).resolve().parent)
    if os.geteuid() == 0:  # such as a conda environment under /root
        folders = [each for each in folders if all(_is_open(up) for up in each.parents)]
    return folders


def _is_open(folder: Path) -> bool:
    return bool(folder.stat().st_mode & 0o001)


def _major_in(folder: Path) -> int:
    if not all(os.access(folder / name, os.X_OK) for name in ("postgres", "initdb")):
        return 0
    said = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True)
    version = re.search(r"\d+", said.stdout)
    return int(version[0]) if version else 0


def _downloads(home: Home) -> Path:
    return ROOT_DOWNLOADS if os.geteuid() == 0 else home.path / "programs"


def _download(home: Home, major: int) -> Programs:
    if find_spec("rattler") is None:
        raise Refused(
            f"This machine has no PostgreSQL {OLDEST_MAJOR} or newer. Install the system's package "
            f"(`apt install postgresql`), or run `{sys.executable} -m pip install py-rattler` "
            "to let clustermgr download one, or name a database in DATABASE_URL."
        )
    prefix = _downloads(home) / f"postgresql-{major}"
    with locks.holding(home.lock("download")):
        if not (prefix / "complete").exists():
            print(f"Installing PostgreSQL {major} into {prefix}, once.", file=sys.stderr)
            # A process of its own gives the installer's memory back, and may have its own umask.
            command = [sys.executable, "-P", "-m", __name__, str(prefix), str(major)]
            result = subprocess.run(command, umask=0o022, stderr=subprocess.PIPE, text=True)
            if not (prefix / "complete").exists():
                cause = result.stderr.strip().rpartition("\n")[2]
                raise Refused(
                    f"Could not download PostgreSQL from conda-forge ({cause}). Try again, or "
                    "install the system's package (`apt install postgresql`)."
                )
    return Programs(prefix / "bin", major)


async def _install_from_conda_forge(prefix: Path, major: str) -> None:
    import rattler

    shutil.rmtree(prefix, ignore_errors=True)
    prefix.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as cache:
        packages = await rattler.solve(
            ["conda-forge"],
            [f"postgresql {major}.*"],
            gateway=rattler.Gateway(cache_dir=Path(cache)),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(packages, prefix, cache_dir=Path(cache), show_progress=False)
    (prefix / "complete").touch()


if __name__ == "__main__":
    import asyncio

    asyncio.run(_install_from_conda_forge(Path(sys.argv[1]), sys.argv[2]))
