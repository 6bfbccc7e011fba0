"""Waiting on many descriptors. asyncio would double both the keeper's size and its cost per job."""

import select
from collections.abc import Callable

from clustermgr.agent.keeper.wire import Channel


class Events:
    def __init__(self) -> None:
        self._epoll = select.epoll()
        self._handlers: dict[int, Callable[[], None]] = {}
        self._congested: dict[int, Channel] = {}

    def watch(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._epoll.register(descriptor, select.EPOLLIN)
        self._handlers[descriptor] = on_readable

    def unwatch(self, descriptor: int) -> None:
        self._congested.pop(descriptor, None)
        if self._handlers.pop(descriptor, None):
            self._epoll.unregister(descriptor)

    def send(self, channel: Channel, payload: bytes) -> None:
        """Send on a watched channel, without ever waiting for its peer."""
        channel.send_encoded(payload)
        if channel.unsent:
            self._congested[channel.socket.fileno()] = channel
            self._epoll.modify(channel.socket, select.EPOLLIN | select.EPOLLOUT)

    def wait(self, timeout: float | None) -> None:
        """Run the handlers of what is ready. One may be run with nothing to read."""
        for descriptor, _ in self._epoll.poll(timeout):
            if channel := self._congested.get(descriptor):
                channel.flush()
                if not channel.unsent:
                    del self._congested[descriptor]
                    self._epoll.modify(descriptor, select.EPOLLIN)
            if handler := self._handlers.get(descriptor):
                handler()
