"""The state folder, which holds everything that an installation keeps outside its database."""

import os
import secrets
import socket
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from clustermgr.core.errors import Refused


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
        """Jobs' files and output."""
        return self.path / "storage"

    @property
    def secret_file(self) -> Path:
        return self.path / "secret"

    def create(self) -> None:
        try:
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Refused(
                f"Cannot make the state folder {self.path}: {error.strerror}. "
                "Set CLUSTERMGR_HOME to a folder of yours on a local disk."
            ) from error

    def folder(self, name: str) -> Path:
        """A private folder within this one, made if it is missing."""
        self.create()
        path = self.path / name
        path.mkdir(mode=0o700, exist_ok=True)
        return path

    def secret(self) -> str:
        """Django's secret key, drawn on first use."""
        if not self.secret_file.exists():
            self.create()
            write_private(self.secret_file, secrets.token_urlsafe(48).encode(), replace=False)
        return self.secret_file.read_text().strip()


def default_path() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/clustermgr")
    return platformdirs.user_state_path("clustermgr").resolve() / socket.gethostname()


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    """Write a file that only this account can read, and that nobody sees half written.

    Without `replace`, the first of several racing writers wins.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        try:
            (os.replace if replace else os.link)(draft, path)
        except FileExistsError:
            return
