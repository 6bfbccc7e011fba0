"""A job's standard streams, where the user named files for them. Runs in the starter."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from clustermgr.agent.keeper.wire import READ_BYTES, Program, Written
from clustermgr.core.messages import OUTPUT_KEPT_BYTES
from clustermgr.core.states import Ending, Stream

_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND | os.O_NOCTTY


class CannotStart(Exception):
    def __init__(self, message: str, ending: Ending = Ending.CANNOT_START) -> None:
        super().__init__(message)
        self.ending = ending


class Tail:
    """Follows a file that the job writes to directly, so that `logs` shows it too."""

    def __init__(self, stream: Stream, descriptor: int) -> None:
        self._stream, self._descriptor, self._offset = stream, descriptor, 0

    def news(self) -> Iterator[Written]:
        with suppress(OSError):  # the file is what counts, and the job sees its errors itself
            size = os.fstat(self._descriptor).st_size
            while self._offset < size:
                if self._offset >= OUTPUT_KEPT_BYTES:
                    self._offset = max(self._offset, size - OUTPUT_KEPT_BYTES)
                if not (data := os.pread(self._descriptor, READ_BYTES, self._offset)):
                    return
                yield Written(self._stream, self._offset, data)
                self._offset += len(data)


def open_streams(
    program: Program, opened: ExitStack
) -> tuple[list[tuple[int, int, int]], list[Tail]]:
    """Return the file actions for posix_spawn, and the files to follow."""
    redirections, tails = [], []
    if program.stdin:
        try:
            descriptor = _open(program.stdin, os.O_RDONLY | os.O_NOCTTY, opened)
        except OSError as error:
            raise CannotStart(f'cannot read "{program.stdin}": {error.strerror}.') from None
        redirections.append((os.POSIX_SPAWN_DUP2, descriptor, 0))
    followed = None
    for number, stream, path in (
        (1, Stream.STDOUT, program.stdout),
        (2, Stream.STDERR, program.stderr),
    ):
        if not path:
            os.set_blocking(number, True)  # the pipe is as the slot's last job left it
            continue
        try:
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            descriptor = _open(path, _WRITE, opened)
        except OSError as error:
            raise CannotStart(f'cannot write to "{path}": {error.strerror}.') from None
        redirections.append((os.POSIX_SPAWN_DUP2, descriptor, number))
        file = os.fstat(descriptor)
        if stat.S_ISREG(file.st_mode) and not (followed and os.path.samestat(file, followed)):
            followed = file
            with suppress(OSError):
                tails.append(Tail(stream, _open(path, os.O_RDONLY, opened)))
    return redirections, tails


def _open(path: str, flags: int, opened: ExitStack) -> int:
    descriptor = os.open(path, flags, 0o666)
    opened.callback(os.close, descriptor)
    return descriptor
