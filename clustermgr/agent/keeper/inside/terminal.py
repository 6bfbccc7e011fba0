"""An interactive job's terminal. It lives in the starter, so it outlasts every connection."""

import math
import os
import socket
import time
from select import POLLIN, POLLOUT

from clustermgr.agent.keeper.inside.peer import Inlet, Peer, resize
from clustermgr.agent.keeper.inside.pty import Pty
from clustermgr.agent.keeper.wire import READ_BYTES
from clustermgr.core.frames import Exit, Frame, Open, Ready, Window

RECENT_BYTES = 256 * 1024
# A slow reader slows the job, as in ssh. One that reads nothing for this long is dropped.
STALLED_SECONDS = 20.0
FIRST_WINDOW_SECONDS = 3.0  # the job waits for this, so that it starts with the right size
# The output is nowhere else, so a job that ends unseen waits for someone to come and see it.
UNSEEN_SECONDS = 30.0
FAREWELL_SECONDS = 5.0


class _Attachment:
    def __init__(self, tunnel: socket.socket) -> None:
        self.peer = Peer(tunnel)
        self.offset: int | None = None  # how much it has been sent. None: it has yet to ask
        self.moved_at = time.monotonic()


class Terminal:
    def __init__(self) -> None:
        self.pty = Pty(Window())
        self._keys = Inlet(self.pty.ours)
        self._recent, self._end = bytearray(), 0
        self._attachments: list[_Attachment] = []
        self._exit: Exit | None = None
        self._made_at, self._exited_at = time.monotonic(), math.inf
        self._was_seen = self._end_was_seen = False

    @property
    def attached(self) -> int:
        return len(self._attachments)

    @property
    def hold_start_until(self) -> float:
        return 0 if self._was_seen else self._made_at + FIRST_WINDOW_SECONDS

    @property
    def hold_end_until(self) -> float:
        if not self._attachments:
            return 0 if self._was_seen else self._exited_at + UNSEEN_SECONDS
        moved_at = max(self._exited_at, *(each.moved_at for each in self._attachments))
        return moved_at + (FAREWELL_SECONDS if self._end_was_seen else STALLED_SECONDS)

    @property
    def due_at(self) -> float:
        stalled = (each.moved_at for each in self._attachments if each.peer.is_congested)
        return min(stalled, default=math.inf) + STALLED_SECONDS

    def attach(self, tunnel: socket.socket) -> None:
        self._attachments.append(_Attachment(tunnel))

    def exited(self, exit: Exit) -> None:
        self._take(RECENT_BYTES // 2)  # more than a terminal holds
        self._exit, self._exited_at = exit, time.monotonic()
        self._catch_up()

    def wants(self) -> dict[int, int]:
        takes_keys = not self._keys.unwritten
        wanted = {
            each.peer.descriptor: each.peer.wants(frames=takes_keys or each.offset is None)
            for each in self._attachments
        }
        offsets = [each.offset for each in self._attachments if each.offset is not None]
        has_room = not offsets or self._end - max(offsets) < READ_BYTES
        wanted[self.pty.ours] = POLLIN * has_room | POLLOUT * (not takes_keys)
        return wanted

    def serve(self, ready: dict[int, int]) -> None:
        for attachment in self._attachments:
            events = ready.get(attachment.peer.descriptor, 0)
            if events & POLLOUT:
                attachment.moved_at = time.monotonic()
            for kind, data in attachment.peer.serve(events):
                self._hear(attachment, kind, data)
        if ready.get(self.pty.ours, 0) & POLLOUT:
            self._keys.write()
        if ready.get(self.pty.ours, 0) & POLLIN:
            self._take(READ_BYTES)
        self._catch_up()

    def close(self) -> None:
        for attachment in self._attachments:
            attachment.peer.close()
        self.pty.close()

    def _take(self, most_bytes: int) -> None:
        data = self.pty.read(most_bytes)
        if not self._exit:  # what is left running must not keep the exit from being sent
            self._recent += data
            self._end += len(data)
            del self._recent[:-RECENT_BYTES]

    def _hear(self, attachment: _Attachment, kind: int, data: memoryview) -> None:
        peer = attachment.peer
        if attachment.offset is None:
            if request := peer.read(data, Open):
                oldest = self._end - len(self._recent)
                attachment.offset = min(max(request.offset or 0, oldest), self._end)
                self._was_seen = True
                peer.send(Frame.READY, Ready(attachment.offset))
                if request.window:
                    resize(self.pty.ours, request.window)
        elif kind == Frame.INPUT:
            self._keys.write(data)
        elif kind == Frame.RESIZE and (window := peer.read(data, Window)):
            resize(self.pty.ours, window)

    def _catch_up(self) -> None:
        for attachment in list(self._attachments):
            if not self._send_news(attachment):  # if it lives, it comes back for what is recent
                attachment.peer.close()
                self._attachments.remove(attachment)

    def _send_news(self, attachment: _Attachment) -> bool:
        """Return whether it is worth keeping."""
        peer, now = attachment.peer, time.monotonic()
        if peer.is_gone or attachment.offset is None:
            return not peer.is_gone
        behind = self._end - attachment.offset
        if peer.is_congested:
            return behind <= len(self._recent) and now < attachment.moved_at + STALLED_SECONDS
        if behind > len(self._recent):
            return False
        if behind:
            peer.send(Frame.OUTPUT, bytes(self._recent[-behind:]))
            attachment.offset, attachment.moved_at = self._end, now
        if self._exit and not peer.has_had_the_last:
            peer.send_last(Frame.EXIT, self._exit)
        self._end_was_seen |= peer.has_had_the_last and not peer.is_congested
        return True


def exit_of(status: int) -> Exit:
    if os.WIFSIGNALED(status):
        return Exit(signal=os.WTERMSIG(status))
    return Exit(exit_code=os.WEXITSTATUS(status))
