"""The state folder, which holds everything that an installation keeps outside its database."""

import errno
import json
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import platformdirs

from clustermgr.core.disks import full_disk
from clustermgr.core.errors import Refused, Unreachable
from clustermgr.core.private_files import write_private
from clustermgr.core.sharing import network_mount

ROOT_STATE = Path("/var/lib/clustermgr")
LOCAL_DISK = Path("/var/tmp")


class DiskFull(Refused):
    pass


@dataclass(frozen=True)
class Home:
    path: Path

    @classmethod
    def find(cls) -> Self:
        if chosen := os.environ.get("CLUSTERMGR_HOME"):
            return cls(Path(chosen).expanduser().resolve())
        return cls(default_path())

    @property
    def storage(self) -> Path:
        """Jobs' files."""
        return self.path / "storage"

    @property
    def secret_file(self) -> Path:
        return self.path / "secret"

    def create(self) -> None:
        advice = "Set CLUSTERMGR_HOME to a folder of yours on a local disk."
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(
                f"Cannot make the state folder {self.path}: {error.strerror}. {advice}"
            ) from error

    def folder(self, name: str) -> Path:
        """A private folder within this one, made if it is missing."""
        self.create()
        path = self.path / name
        path.mkdir(mode=0o700, exist_ok=True)
        return path

    @contextmanager
    def naming_a_full_disk(self) -> Iterator[None]:
        """Whatever fails on a full disk seldom says so: not even its log can be written."""
        try:
            yield
        except DiskFull:
            raise
        except (Refused, Unreachable, OSError) as error:
            has_no_room = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT)
            disk = full_disk(self.path)
            if not (disk or has_no_room):
                raise
            what = f"The disk at {disk} is full" if disk else "A disk or a quota is too small"
            raise DiskFull(
                f"{what}, and the state folder {self.path} needs room. Free some, and try again."
                + ("" if has_no_room else f" {error}")
            ) from error

    def lock(self, name: str) -> Path:
        folder = self.folder("locks")
        # Root could go on, but would leave files behind that the owner cannot open.
        _check_owner(folder, self.path)
        return folder / name

    def secret(self) -> str:
        """Django's secret key, drawn on first use."""
        if not self.secret_file.exists():
            self.create()
            write_private(self.secret_file, secrets.token_urlsafe(48).encode(), replace=False)
        return self.secret_file.read_text().strip()

    def recall(self, name: str) -> dict[str, Any]:
        """What `record` last wrote under that name, or nothing."""
        path = self.path / f"{name}.json"
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except ValueError:
            raise Refused(f"{path} is damaged. Delete it.") from None

    def record(self, name: str, facts: dict[str, Any]) -> None:
        write_private(self.path / f"{name}.json", json.dumps(facts).encode())


def default_path() -> Path:
    """A folder for this host alone, on a local disk even where homes are on the network."""
    if os.geteuid() == 0:
        return ROOT_STATE
    usual = platformdirs.user_state_path("clustermgr").resolve() / socket.gethostname()
    if network_mount(usual) is None:
        return usual
    local = LOCAL_DISK / f"clustermgr-{os.geteuid()}"
    local.mkdir(mode=0o700, exist_ok=True)
    _check_owner(local, local)  # anyone could have made it first
    return local


def _check_owner(path: Path, home: Path) -> None:
    if (owner := path.lstat().st_uid) != os.geteuid():
        raise Refused(
            f"The state folder {home} belongs to another account (uid {owner}). "
            "Run this as that account, or set CLUSTERMGR_HOME to a folder of your own."
        )
