"""The caller's standard streams, by the means that Linux, macOS and Windows all have."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

from clustermgr.core.frames import Window

STDIN, STDOUT, STDERR = 0, 1, 2
READ_BYTES = 256 * 1024
WINDOW_POLL_SECONDS = 0.5


def is_terminal() -> bool:
    return os.isatty(STDIN) and os.isatty(STDOUT)


def window() -> Window:
    with suppress(OSError):
        columns, rows = os.get_terminal_size(STDOUT)
        if columns and rows:
            return Window(rows, columns)
    return Window()


async def resizes(known: Window) -> AsyncIterator[Window]:
    changed, loop = asyncio.Event(), asyncio.get_running_loop()
    if has_signal := hasattr(signal, "SIGWINCH"):
        loop.add_signal_handler(signal.SIGWINCH, changed.set)
    while True:
        if (now := window()) != known:
            yield (known := now)
        await (changed.wait() if has_signal else asyncio.sleep(WINDOW_POLL_SECONDS))
        changed.clear()


class Input:
    """Read on a thread, as no event loop can watch a file or a Windows console."""

    def __init__(self, stream: int = STDIN) -> None:
        self._stream = stream
        self._pieces: asyncio.Queue[bytes] = asyncio.Queue()
        self._wanted = threading.Semaphore(2)
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._fill, args=(loop,), daemon=True).start()

    async def read(self) -> bytes:
        """Nothing at the end, as often as it is asked."""
        if not (piece := await self._pieces.get()):
            self._pieces.put_nowait(piece)
        self._wanted.release()
        return piece

    def _fill(self, loop: asyncio.AbstractEventLoop) -> None:
        while self._wanted.acquire():
            piece = b""
            with suppress(OSError):  # a terminal that has hung up
                piece = os.read(self._stream, READ_BYTES)
            with suppress(RuntimeError):  # the loop has ended
                loop.call_soon_threadsafe(self._pieces.put_nowait, piece)
            if not piece:
                return


async def write(stream: int, data: bytes) -> None:
    """Input must go on flowing while a pipe is full. A terminal is written to at once."""
    if os.isatty(stream):
        write_all(stream, data)
    else:
        await asyncio.to_thread(write_all, stream, data)


def write_all(stream: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(stream, rest) :]


def carry_bytes() -> None:
    """Windows would translate line ends, and rsync gives its child pipes that do not wait."""
    for stream in (STDIN, STDOUT, STDERR):
        if sys.platform == "win32":
            import msvcrt

            msvcrt.setmode(stream, os.O_BINARY)
        else:
            os.set_blocking(stream, True)


@contextmanager
def raw() -> Iterator[None]:
    """Pass on every key as it is pressed, Ctrl-C too."""
    if not os.isatty(STDIN):
        yield
    elif sys.platform == "win32":
        with _windows_mode(STDIN, _KEYS_AS_SEQUENCES), _windows_mode(STDOUT, _OBEYS_SEQUENCES):
            yield
    else:
        import termios
        import tty

        before = termios.tcgetattr(STDIN)
        tty.setraw(STDIN, termios.TCSADRAIN)  # keeps what was typed ahead
        try:
            yield
        finally:
            with suppress(termios.error):  # it has hung up
                termios.tcsetattr(STDIN, termios.TCSADRAIN, before)


if sys.platform == "win32":
    _KEYS_AS_SEQUENCES = 0x200  # ENABLE_VIRTUAL_TERMINAL_INPUT
    _OBEYS_SEQUENCES = 0x1 | 0x4  # ENABLE_PROCESSED_OUTPUT, ENABLE_VIRTUAL_TERMINAL_PROCESSING

    @contextmanager
    def _windows_mode(stream: int, mode: int) -> Iterator[None]:
        import ctypes
        import msvcrt

        kernel, before = ctypes.windll.kernel32, ctypes.c_ulong()
        handle = ctypes.c_void_p(msvcrt.get_osfhandle(stream))
        kernel.GetConsoleMode(handle, ctypes.byref(before))
        kernel.SetConsoleMode(handle, mode)
        try:
            yield
        finally:
            kernel.SetConsoleMode(handle, before)
