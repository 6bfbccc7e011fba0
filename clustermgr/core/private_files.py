"""Writing files that only this account can read, and that nobody sees half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


@contextmanager
def new_private_file(path: Path, *, replace: bool = True) -> Iterator[IO[bytes]]:
    """Without `replace`, the first of several racing writers wins."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".new-") as folder:
        draft = Path(folder, path.name)
        draft.touch(mode=0o600)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileExistsError):
            (os.replace if replace else os.link)(draft, path)


def write_private(path: Path, content: bytes, *, replace: bool = True) -> None:
    with new_private_file(path, replace=replace) as file:
        file.write(content)
