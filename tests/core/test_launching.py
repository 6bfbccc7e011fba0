import os
import signal
import sys

import pytest

from clustermgr.core.launching import memory_file, spawn_in_session


@pytest.fixture(params=["this Python", "conda's"], autouse=True)
def python(request, monkeypatch):
    def unavailable(*arguments, **options):
        raise NotImplementedError("posix_spawn: setsid unavailable on this platform")

    if request.param == "conda's":
        monkeypatch.setattr(os, "posix_spawn", unavailable)
        monkeypatch.setattr(os, "posix_spawnp", unavailable)
        monkeypatch.delattr(os, "memfd_create", raising=False)


def test_it_leads_a_session_with_its_terminal_its_streams_and_no_blocked_signal():
    look = (
        "import os, signal;"
        "print(os.getsid(0), os.tcgetpgrp(0), signal.pthread_sigmask(signal.SIG_BLOCK, ()))"
    )
    ours, theirs = os.openpty()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        with memory_file("printed") as printed:
            actions = [
                (os.POSIX_SPAWN_OPEN, 0, os.ttyname(theirs), os.O_RDWR, 0),
                (os.POSIX_SPAWN_DUP2, printed.fileno(), 1),
            ]
            pid = spawn_in_session(sys.executable, [sys.executable, "-c", look], {}, actions)
            os.waitpid(pid, 0)
            printed.seek(0)
            assert printed.read().decode() == f"{pid} {pid} set()\n"
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.close(ours)
        os.close(theirs)


def test_a_program_is_looked_up_and_a_missing_one_raises():
    pid = spawn_in_session("sh", ["sh", "-c", "exit 3"], os.environ, [], search=True)

    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 3
    with pytest.raises(FileNotFoundError):
        spawn_in_session("no-such-program", ["no-such-program"], os.environ, [], search=True)
