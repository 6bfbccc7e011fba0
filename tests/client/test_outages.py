"""The client when the server is away, or an answer is lost."""

import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from clustermgr import Client, JobDescription, Refused, Unreachable
from clustermgr.client import polling
from clustermgr.client.connection import Connection
from tests.live import CLUSTERMGR
from tests.waiting import wait_until

# From the first job cluster that the server acknowledges or describes.
EACH_READ_FAILS_ONCE = """
import sys
from clustermgr import Client, Unreachable
from clustermgr.cli.main import main
from clustermgr.client.connection import Connection
real, tried, has_begun = Connection.call, set(), False
def call(self, method, path, *body, **named):
    global has_begun
    request = path, str(named)
    if has_begun and method == "GET" and request not in tried:
        tried.add(request)
        raise Unreachable("No answer.")
    answer = real(self, method, path, *body, **named)
    has_begun |= "submitted_at" in (answer or ())
    return answer
Connection.call = call
"""


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.settimeout(60)
        yield listening


def url_of(listener):
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


def read_request(caller):
    with caller.makefile("rb") as file:
        head = b"".join(iter(file.readline, b"\r\n"))
        length = head.lower().partition(b"content-length:")[2].split()[:1]
        return head + b"\r\n" + file.read(int(length[0]) if length else 0)


def test_handlers_waits_and_followed_output_carry_on_across_a_killed_server(
    start_cluster, tmp_path, monkeypatch, caplog
):
    lab = start_cluster("--cpus=2", "--memory=16G")
    monkeypatch.chdir(tmp_path)
    script = "echo before; until [ -e go ]; do sleep 0.02; done; echo after"
    jobs = JobDescription(
        executable="/bin/sh", arguments=["-c", script], should_transfer_files="NO"
    )
    seen = []
    cluster = lab.client().submit(jobs.queue(4), on_event=seen.append)
    wait_until(lambda: sum(event.type == "EXECUTE" for event in seen) == 2)
    logs = [*CLUSTERMGR, "logs", "-f", cluster[0].id]

    with subprocess.Popen(logs, env=lab.env, stdout=subprocess.PIPE, text=True) as follower:
        assert follower.stdout.readline() == "before\n"
        lab.part("server").kill()
        Path("go").touch()

        assert cluster.wait(timeout=120)
        assert follower.stdout.read() == "after\n"

    assert follower.returncode == 0
    assert "Still trying" in caplog.text
    for job in cluster:
        types = [event.type for event in seen if event.job == job]
        assert types == ["SUBMIT", "EXECUTE", "JOB_TERMINATED"]


@pytest.mark.parametrize("way", ["run", "dag", "range", "python"])
def test_any_request_of_a_wait_may_meet_an_outage(live, tmp_path, way):
    (tmp_path / "job.sub").write_text("shell = touch made$(Process)\nqueue 2\n")
    (tmp_path / "flow.dag").write_text("JOB A job.sub\n")
    run = ["run", "--send=job.sub", "--array=2", "--terse", "touch", "made"]
    if way in ("range", "python"):
        cluster = live.run(*run, cwd=tmp_path).stdout.strip()
    wait = {
        "run": lambda: f"main({['run', '--wait', *run[1:]]})",
        "dag": lambda: "main(['submit', '--wait', 'flow.dag'])",
        "range": lambda: f"main(['wait', '{cluster}.0-1'])",
        "python": lambda: f"assert Client().cluster({cluster}).wait()",
    }[way]()
    command = [sys.executable, "-P", "-c", EACH_READ_FAILS_ONCE + wait]
    done = subprocess.run(command, env=live.env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Still trying" in done.stderr


def test_a_submission_whose_answer_is_lost_is_stored_once(live, listener, tmp_path, monkeypatch):
    def relay_twice():
        for is_lost in (True, False):
            with listener.accept()[0] as caller:
                with socket.create_connection(("127.0.0.1", live.port)) as server:
                    request = read_request(caller)
                    server.sendall(request.replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
                    answer = b"".join(iter(lambda: server.recv(65536), b""))
                caller.sendall(b"" if is_lost else answer)

    monkeypatch.chdir(tmp_path)
    name = f"lost {tmp_path}"
    job = JobDescription(executable="/bin/true", should_transfer_files="NO", batch_name=name)
    with ThreadPoolExecutor() as threads:
        relayed = threads.submit(relay_twice)
        cluster = Client(url_of(listener), live.token).submit(job)

    relayed.result()
    assert live.query("SELECT id FROM jobs_jobcluster WHERE name = %s", [name]) == [(cluster.id,)]


@pytest.mark.parametrize(
    ("status", "error"), [("200 OK", Refused), ("404 Not Found", Refused), ("502 Bad", Unreachable)]
)
def test_another_programs_answer_becomes_one_of_our_errors(listener, status, error):
    def answer():
        with listener.accept()[0] as caller:
            read_request(caller)
            caller.sendall(f"HTTP/1.1 {status}\r\nContent-Length: 6\r\n\r\n<html>".encode())

    threading.Thread(target=answer, daemon=True).start()

    with pytest.raises(error, match=url_of(listener)):
        Client(url_of(listener), "token").cluster(1)


def test_a_deadline_holds_while_the_server_is_away():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        poller = polling.Poller(Connection(url_of(closed)), timeout=0.1)

        with pytest.raises(TimeoutError, match="No answer"):
            poller.poll("job-clusters/1/")


def test_polls_come_at_once_at_first_and_then_ten_a_second(monkeypatch):
    class Clock:
        now = 1000.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

        def get(self, path, **query):
            return self.now

    clock = Clock()
    monkeypatch.setattr(polling, "time", clock)
    poller = polling.Poller(clock)

    times = [poller.poll("busy/") - 1000 for _ in range(106)]

    assert times[:5] == [0] * 5
    assert times[-1] == pytest.approx(10)
