import os
from typing import Any

from clustermgr.agent.keeper.inside.peer import resize
from clustermgr.agent.keeper.streams import CannotStart
from clustermgr.core.frames import Window
from clustermgr.core.states import Ending


class Pty:
    """We keep the process's end open too, so that ours never reads as ended."""

    def __init__(self, window: Window) -> None:
        try:
            self.ours, self._theirs = os.openpty()
        except OSError as error:
            message = f"cannot make a terminal: {error.strerror}."
            raise CannotStart(message, Ending.NODE_FAULT) from None
        os.set_blocking(self.ours, False)
        resize(self.ours, window)

    @property
    def redirections(self) -> list[tuple[Any, ...]]:
        """For a new session, which takes the first terminal that it opens as its own."""
        opening = (os.POSIX_SPAWN_OPEN, 0, os.ttyname(self._theirs), os.O_RDWR, 0)
        return [opening, (os.POSIX_SPAWN_DUP2, 0, 1), (os.POSIX_SPAWN_DUP2, 0, 2)]

    def read(self, most_bytes: int) -> bytes:
        data = bytearray()
        try:
            while len(data) < most_bytes and (piece := os.read(self.ours, most_bytes - len(data))):
                data += piece
        except OSError:  # there is no more for now
            pass
        return bytes(data)

    def close(self) -> None:
        os.close(self.ours)
        os.close(self._theirs)
