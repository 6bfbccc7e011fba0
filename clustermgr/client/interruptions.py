"""Ctrl-C must not come between storing a submission and taking charge of it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_PUT_OFF = "Finishing the submission first. Interrupt again to give up on it."
_GIVEN_UP = "The jobs may have been queued: look at `clustermgr q`, and `clustermgr fetch` them."


@contextmanager
def uninterrupted(tell: Callable[[str], None]) -> Iterator[list[int]]:
    """Put off the first signal until the block has ended, and give those that have come.

    A second one acts at once, or a server that hangs could not be left.
    """
    came: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():  # no other is ever interrupted
        found = {number: signal.getsignal(number) for number in _SIGNALS}
        handlers = {n: own for n, own in found.items() if own not in (None, signal.SIG_IGN)}

    def resume() -> None:
        while handlers:
            signal.signal(*handlers.popitem())

    def put_off(number: int, _: object) -> None:
        # A closing terminal sends SIGHUP twice: once itself, and once through the shell.
        gives_up = bool(came) and signal.Signals(number).name != "SIGHUP"
        came.append(number)
        with suppress(OSError, RuntimeError):  # that terminal is gone, or was being written to
            tell(_GIVEN_UP if gives_up else _PUT_OFF)
        if gives_up:
            came.clear()
            resume()
            signal.raise_signal(number)

    for number in handlers:
        signal.signal(number, put_off)
    try:
        yield came
    finally:
        resume()
        if came:
            signal.raise_signal(came[0])
