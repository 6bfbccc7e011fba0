"""Real processes, under a clock that the test turns."""

import signal
import subprocess
import sys
import time
from itertools import count

import psutil
import pytest
from django.db import connection
from psycopg.conninfo import make_conninfo

from clustermgr.launcher import supervisor
from clustermgr.launcher.frozen_parts import FROZEN_SECONDS, Stillness
from clustermgr.launcher.home import Home
from tests.waiting import wait_until


@pytest.fixture
def python():
    started = []

    def start(program, *arguments):
        command = [sys.executable, "-uc", program, *arguments]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE))
        started[-1].stdout.readline()
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def test_a_deadlock_is_frozen_but_work_and_a_long_query_are_not(python, db):
    where = {k: v for k, v in connection.get_connection_params().items() if isinstance(v, str)}
    deadlocked = python("import threading; print(); threading.Event().wait(120)")
    busy = python("import time; print(); end = time.time() + 120\nwhile time.time() < end: pass")
    migrating = python(
        "import psycopg, sys; c = psycopg.connect(sys.argv[1]); print(); "
        "c.execute('SET client_connection_check_interval = 100; SELECT pg_sleep(120)')",
        make_conninfo(**where),
    )
    watched = [Stillness(each.pid, 0) for each in (deadlocked, busy, migrating)]
    clock, seen = count(2, 2), []

    def is_found():
        now = next(clock)
        seen.append([each.seconds(now) for each in watched])
        time.sleep(0.05)  # 30 s on that clock is then several of the driver's wake-ups
        return seen[-1][0] >= FROZEN_SECONDS

    wait_until(is_found)
    assert max(seconds for _, *others in seen for seconds in others) < FROZEN_SECONDS


def test_time_in_which_up_was_stopped_too_does_not_count(python):
    process = python("import time; print(); time.sleep(120)")
    wait_until(lambda: psutil.Process(process.pid).status() == psutil.STATUS_SLEEPING)
    stillness = Stillness(process.pid, 0)
    stillness.seconds(1)
    assert stillness.seconds(3600) < FROZEN_SECONDS


def test_a_stopped_part_is_killed_and_started_again(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "PYTHON", ("sh", "-c", "exec sleep 120"))
    monkeypatch.setattr(supervisor, "FROZEN_SECONDS", 0.2)
    part = supervisor.Part("server", [])
    with supervisor.supervising(Home(tmp_path)) as up:
        up.add(part)
        first = part.process
        first.send_signal(signal.SIGSTOP)
        try:
            wait_until(lambda: up.revive() or part.process not in (first, None))
        finally:
            up.stop()
    assert first.returncode == -signal.SIGKILL
    assert "The server has been frozen" in caplog.text
