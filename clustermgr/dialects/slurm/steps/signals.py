"""Hearing signals without a handler, which tells who sent them.

A keeper sends its warnings only to processes that have handlers, and so leaves ours out.
"""

import asyncio
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from clustermgr.core.frames import Exit
from clustermgr.core.launching import Actions, spawn_in_session

ENDING = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_HEARD = {*ENDING, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGCONT, signal.SIGXCPU}


def block() -> None:
    """Call it before any thread is started. They wait for `heard`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _HEARD)
    for number in ENDING:
        signal.signal(number, signal.SIG_DFL)


@contextmanager
def interrupting() -> Iterator[None]:
    """For a while, those that end a program raise KeyboardInterrupt."""
    for number in ENDING:
        signal.signal(number, signal.default_int_handler)
    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, ENDING)
        yield
    finally:
        block()


def heard() -> asyncio.Queue[signal.struct_siginfo]:
    queue, loop = asyncio.Queue[signal.struct_siginfo](), asyncio.get_running_loop()

    def listen() -> None:
        with suppress(RuntimeError):  # the loop has ended
            while True:
                loop.call_soon_threadsafe(queue.put_nowait, signal.sigwaitinfo(_HEARD))

    threading.Thread(target=listen, daemon=True).start()
    return queue


class Child:
    """A program that starts with no signal blocked or ignored."""

    def __init__(
        self, command: Sequence[str], env: Mapping[str, str], detached: Actions | None = None
    ) -> None:
        """With `detached`, it has those streams and a session of its own."""
        usual = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
        program = (command[0], list(command), env)
        if detached is None:
            self.pid = os.posix_spawnp(*program, setsigmask=(), setsigdef=usual)
        else:
            self.pid = spawn_in_session(*program, detached, search=True, usual_signals=usual)
        loop = asyncio.get_running_loop()
        self.exit: asyncio.Future[Exit] = loop.create_future()
        threading.Thread(target=self._wait, args=(loop.call_soon_threadsafe,), daemon=True).start()

    def _wait(self, in_the_loop: Callable[..., object]) -> None:
        code = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        exit = Exit(signal=-code) if code < 0 else Exit(code)
        with suppress(RuntimeError):  # the loop has ended
            in_the_loop(self.exit.set_result, exit)
