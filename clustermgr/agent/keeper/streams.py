"""A job's standard streams, where the user named files for them. Runs in the starter.

A job writes to a pipe, which the starter copies both to the file and to the keeper. Given the
file itself, it would empty it with every `> /dev/stdout`, and `logs` could not tell its text from
that of another job with the same file.
"""

import errno
import fcntl
import os
import select
import signal
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from clustermgr.agent.keeper.wire import READ_BYTES, Program
from clustermgr.core.states import Ending

NAMED_PIPE_SECONDS = 10  # for something to open its other end

_READ = os.O_RDONLY | os.O_NOCTTY
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY


class CannotStart(Exception):
    def __init__(self, message: str, ending: Ending = Ending.CANNOT_START) -> None:
        super().__init__(message)
        self.ending = ending


class _Copy:
    """From a pipe of the job's to a file, and to the slot's pipe with that number."""

    def __init__(self, path: str, file: int, number: int) -> None:
        self._path, self._file, self._number = path, file, number
        self.status = os.fstat(file)
        self.failure = ""
        # We keep the job's end open too, so the pipe never reads as ended.
        self.pipe, self.jobs_end = os.pipe()
        os.set_blocking(self.pipe, False)
        self.is_open = True

    def pass_on(self, most_bytes: int) -> None:
        try:
            data = os.read(self.pipe, most_bytes)
        except BlockingIOError:
            return
        with suppress(OSError):  # the keeper is gone
            _write_all(self._number, data)
        try:
            _write_all(self._file, data)
        except OSError as error:
            self._fail(error)
            self.close()  # so that the job's next write fails, as it would have on the file

    def finish(self) -> None:
        if self.is_open:
            self.pass_on(fcntl.fcntl(self.pipe, fcntl.F_GETPIPE_SZ))
        try:
            os.close(os.dup(self._file))  # only now does NFS say that a quota was passed
        except OSError as error:
            self._fail(error)

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            os.close(self.pipe)
            os.close(self.jobs_end)

    def _fail(self, error: OSError) -> None:
        self.failure = self.failure or f'cannot write to "{self._path}": {error.strerror}.'


class Streams:
    def __init__(self, program: Program, opened: ExitStack) -> None:
        self.redirections: list[tuple[int, int, int]] = []  # file actions for posix_spawn
        self._copies: list[_Copy] = []
        self._opened = opened
        if program.stdin:
            self._redirect(0, self._open_input(program.stdin))
        for number, path in ((1, program.stdout), (2, program.stderr)):
            os.set_blocking(number, True)  # the pipe is as the slot's last job left it
            if path:
                self._redirect(number, self._open_output(path, number, program.append))

    def wants(self) -> dict[int, int]:
        return {copy.pipe: select.POLLIN for copy in self._copies if copy.is_open}

    def serve(self, ready: dict[int, int]) -> None:
        for copy in self._copies:
            if copy.is_open and copy.pipe in ready:
                copy.pass_on(READ_BYTES)

    def finish(self) -> str:
        """Copy what is left. Return why a file is incomplete, if one is."""
        for copy in self._copies:
            copy.finish()
        return next((copy.failure for copy in self._copies if copy.failure), "")

    def _redirect(self, number: int, descriptor: int) -> None:
        self.redirections.append((os.POSIX_SPAWN_DUP2, descriptor, number))

    def _open_input(self, path: str) -> int:
        try:
            return self._open(path, _READ)
        except OSError as error:
            raise CannotStart(f'cannot read "{path}": {error.strerror}.') from None

    def _open_output(self, path: str, number: int, append: bool) -> int:
        try:
            with suppress(FileExistsError):
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            file = self._open(path, _WRITE if append else _WRITE | os.O_TRUNC)
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                return file
            for copy in self._copies:
                if os.path.samestat(status, copy.status):  # one pipe keeps the two in order
                    return copy.jobs_end
            self._copies.append(copy := _Copy(path, file, number))
        except OSError as error:
            raise CannotStart(f'cannot write to "{path}": {error.strerror}.') from None
        self._opened.callback(copy.close)
        return copy.jobs_end

    def _open(self, path: str, flags: int) -> int:
        try:
            mode = os.stat(path).st_mode
        except OSError:
            mode = 0
        if stat.S_ISDIR(mode):  # which would open for reading, and fail only inside the job
            raise OSError(errno.EISDIR, "it is a folder")
        if stat.S_ISFIFO(mode):
            other_end = "read" if flags & os.O_WRONLY else "write to"
            cause = f"it is a named pipe, and nothing came to {other_end} it"
            with _giving_up_after(NAMED_PIPE_SECONDS, cause):
                descriptor = os.open(path, flags, 0o666)
        else:
            descriptor = os.open(path, flags, 0o666)
        self._opened.callback(_close, descriptor)
        return descriptor


@contextmanager
def _giving_up_after(seconds: int, cause: str) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise OSError(errno.ENXIO, f"{cause} within {seconds}s")

    signal.signal(signal.SIGALRM, signal.SIG_IGN)  # drops one that an earlier job sent us
    signal.signal(signal.SIGALRM, give_up)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGALRM])
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGALRM])


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:  # the job can change the slot's pipe if it has it too
            os.set_blocking(descriptor, True)


def _close(descriptor: int) -> None:
    with suppress(OSError):
        os.close(descriptor)
