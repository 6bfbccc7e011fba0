"""Two calls that conda's Pythons lack, since they are built for an old C library."""

import errno
import os
import signal
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NoReturn

Actions = Sequence[tuple[Any, ...]]  # as posix_spawn's file_actions: OPEN and DUP2


def memory_file(name: str) -> BinaryIO:
    """One that a full or hung disk cannot affect."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create(name), "w+b")
    return open(os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o600), "w+b")


def spawn_in_session(
    path: str,
    command: Sequence[str],
    env: Mapping[str, str],
    actions: Actions,
    *,
    search: bool = False,
    usual_signals: Iterable[int] = (),
) -> int:
    """Start a session's leader, with no signal blocked. Return its pid, or raise OSError."""
    spawn: Callable[..., int] = os.posix_spawnp if search else os.posix_spawn
    signals: dict[str, Any] = {"setsigmask": (), "setsigdef": usual_signals}
    try:
        return spawn(path, list(command), env, file_actions=actions, setsid=True, **signals)
    except NotImplementedError:
        execute: Callable[..., object] = os.execvpe if search else os.execve
    reading, writing = os.pipe()
    with open(reading, "rb", buffering=0) as failure:
        try:
            with warnings.catch_warnings(action="ignore"):  # of threads; the child takes no lock
                pid = os.fork()
            if not pid:
                _become(lambda: execute(path, list(command), env), actions, usual_signals, writing)
        finally:
            os.close(writing)
        if code := failure.read(1):
            os.waitpid(pid, 0)
            raise OSError(code[0], os.strerror(code[0]), path)
    return pid


def _become(
    execute: Callable[[], object], actions: Actions, usual_signals: Iterable[int], failure: int
) -> NoReturn:
    try:
        os.setsid()
        for kind, number, *terms in actions:
            if kind == os.POSIX_SPAWN_OPEN:
                number, terms = os.open(*terms), [number]
            os.dup2(number, terms[0])
            os.set_inheritable(terms[0], True)  # dup2 of one onto itself does not
        for number in usual_signals:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        execute()
    except (OSError, MemoryError) as error:
        os.write(failure, bytes([getattr(error, "errno", errno.ENOMEM)]))
    finally:
        os._exit(127)
