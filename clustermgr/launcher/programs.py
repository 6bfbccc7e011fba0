"""Finds PostgreSQL's programs."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from glob import glob
from pathlib import Path

from clustermgr.core.errors import Refused
from clustermgr.launcher.home import Home

OLDEST_MAJOR = 15
SYSTEM_FOLDERS = ("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin")


@dataclass(frozen=True)
class Programs:
    folder: Path
    major: int


def installed() -> Iterator[Programs]:
    folders = [Path(folder) for pattern in SYSTEM_FOLDERS for folder in glob(pattern)]
    if on_path := shutil.which("postgres"):
        folders.append(Path(on_path).resolve().parent)
    for folder in folders:
        if (folder / "initdb").exists():
            said = subprocess.run([folder / "postgres", "-V"], capture_output=True, text=True)
            if version := re.search(r"\d+", said.stdout):
                yield Programs(folder, int(version[0]))


def find(home: Home, major: int | None) -> Programs:
    usable = [each for each in installed() if each.major >= OLDEST_MAJOR]
    if not usable:
        raise Refused(f"PostgreSQL {OLDEST_MAJOR} or newer is not installed.")
    return max(usable, key=lambda each: each.major)
