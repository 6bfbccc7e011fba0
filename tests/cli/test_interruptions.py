"""A signal that comes when the server has stored the jobs, but its answer has not yet arrived."""

import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.live import CLUSTERMGR
from tests.waiting import wait_until

JOB = "executable = /bin/touch\narguments = result\nshould_transfer_files = YES\nqueue"
PROGRAM = "import clustermgr as c; c.Client().submit(c.JobDescription.from_file('job.sub'))"


@contextmanager
def slow_answer(port):
    """Give a relay's address, an event for a stored submission, and one that lets its answer on."""
    stored, go_on = threading.Event(), threading.Event()

    def copy(source, target):
        with suppress(OSError), source:
            while data := source.recv(65536):
                if data.startswith(b"HTTP/1.1 201") and b"/files/" not in last[0]:
                    stored.set()
                    go_on.wait(60)
                elif data.startswith((b"POST ", b"PUT ")):
                    last[0] = data
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError):
            while True:
                near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=copy, args=ends, daemon=True).start()

    last = [b""]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", stored, go_on
        go_on.set()
        listener.shutdown(socket.SHUT_RDWR)


def start(live, url, command):
    Path("job.sub").write_text(JOB)
    return subprocess.Popen(
        command,
        env=live.env | {"CLUSTERMGR_URL": url},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: [signal.signal(n, signal.SIG_DFL) for n in (1, 2)],  # under nohup
    )


@pytest.mark.parametrize(
    ("command", "number", "status"),
    [
        (
            [*CLUSTERMGR, "run", "--wait", "--send", "job.sub", "touch", "result"],
            signal.SIGINT,
            130,
        ),
        ([*CLUSTERMGR, "submit", "job.sub"], signal.SIGHUP, -signal.SIGHUP),
        ([sys.executable, "-c", PROGRAM], signal.SIGTERM, -signal.SIGTERM),
    ],
)
def test_the_id_is_printed_and_the_files_come_home(cli, live, command, number, status):
    with slow_answer(live.port) as (url, stored, go_on), start(live, url, command) as process:
        assert stored.wait(60)
        process.send_signal(number)
        assert any("Finishing the submission" in line for line in process.stdout)
        go_on.set()

        [cluster] = set(re.findall(r"cluster (\d+)", process.stdout.read()))

        assert process.wait() == status
        wait_until(Path("result").exists)
        assert cli.statuses(cluster) == ["COMPLETED"]


def test_a_second_ctrl_c_gives_up_and_says_where_to_look(cli, live):
    command = [*CLUSTERMGR, "run", "--hold", "true"]
    with slow_answer(live.port) as (url, stored, _), start(live, url, command) as process:
        assert stored.wait(60)
        process.send_signal(signal.SIGINT)
        assert "Finishing the submission" in process.stdout.readline()
        process.send_signal(signal.SIGINT)

        assert "may have been queued" in process.stdout.read()
        assert process.wait() == 130
