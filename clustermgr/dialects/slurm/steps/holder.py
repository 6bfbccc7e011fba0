"""Keeps a task alive while its tunnel is cut, as when the server restarts.

    holder.py start COMMAND...   prints the holder's pid on a line, and then does as `follow`
    holder.py follow PID         copies the task's output, and exits as the task did

The holder leads the task's process group, and has the reading ends of its pipes. While nobody
follows, the task runs on until those are full. To stay small, this imports nothing of ours.
"""

import os
import resource
import select
import signal
import sys
from contextlib import suppress
from typing import NoReturn

_PIPES = (10, 11, 12)  # the holder's descriptors for the task's stdout, stderr and exit status
_READ_BYTES = 65536


def start(command: list[str]) -> NoReturn:
    # srun says go once the tunnel stands, so that it can try again without starting a second copy.
    if not os.read(0, 1):
        sys.exit(1)
    ends = []
    for descriptor in _PIPES:
        reading, writing = os.pipe()
        os.dup2(reading, descriptor, inheritable=False)
        os.close(reading)
        ends.append(writing)
    if not (holder := os.fork()):
        _hold(command, *ends)
    for end in (0, *ends):
        os.close(end)
    os.write(1, b"%d\n" % holder)
    follow(holder)


def _hold(command: list[str], output: int, error: int, status: int) -> NoReturn:
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    os.setsid()
    os.dup2(output, 1)
    os.dup2(error, 2)
    usual = (signal.SIGPIPE, signal.SIGXFSZ)  # which Python ignores
    task = os.posix_spawn(command[0], command, os.environ, setsigmask=(), setsigdef=usual)
    os.close(0)
    os.write(status, b"%d" % os.waitstatus_to_exitcode(os.waitpid(task, 0)[1]))
    while True:
        signal.pause()


def follow(holder: int) -> NoReturn:
    output, error, status = (os.open(f"/proc/{holder}/fd/{n}", os.O_RDONLY) for n in _PIPES)
    targets, code = {output: sys.stdout.buffer, error: sys.stderr.buffer}, None
    while targets or code is None:
        for pipe in select.select([*targets, *[status] * (code is None)], [], [])[0]:
            data = os.read(pipe, _READ_BYTES)
            if pipe == status:
                code = int(data or -signal.SIGKILL)
                with suppress(ProcessLookupError):  # as in Slurm, what a task leaves ends with it
                    os.killpg(holder, signal.SIGKILL)
            elif data:
                targets[pipe].write(data)
                targets[pipe].flush()
            else:
                del targets[pipe]
    if code < 0:
        _die_of(-code)
    sys.exit(code)


def _die_of(number: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would replace the task's
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.kill(os.getpid(), number)


if __name__ == "__main__":
    # What is sent to the job is for its tasks. HUP says that the tunnel is cut.
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - {signal.SIGHUP})
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.argv[1] == "start":
        start(sys.argv[2:])
    follow(int(sys.argv[2]))
