"""How a starter and its forks wait. What they wait for changes at every turn, unlike the keeper."""

import math
import os
import select
import signal
import socket
import time


def wait(wanted: dict[int, int], until: float = math.inf) -> dict[int, int]:
    """Each descriptor's events. One that is wanted for none still tells of a socket's hang-up."""
    poll = select.poll()
    for descriptor, events in wanted.items():
        poll.register(descriptor, events)
    return dict(poll.poll(None if until == math.inf else max(0, until - time.monotonic()) * 1000))


class ChildAlarm:
    """A descriptor that becomes readable when a child ends. A process can have only one."""

    def __init__(self) -> None:
        self.descriptor, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    def wait(self, other: socket.socket) -> None:
        """Until either is readable."""
        if self.descriptor in select.select([self.descriptor, other.fileno()], (), ())[0]:
            os.read(self.descriptor, 64)

    def clear(self, ready: dict[int, int]) -> None:
        if self.descriptor in ready:
            os.read(self.descriptor, 64)
