"""`exec` and `forward`, with the tools that people put through them."""

import random
import urllib.request

import psutil

from tests.tunnels.conftest import need
from tests.tunnels.terminals import PROMPT
from tests.waiting import wait_until

EXEC = ("clustermgr", "exec")
NOISE = random.Random(16).randbytes(8 * 2**20)


def fetch(port, path):
    return urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}", timeout=60).read()


def test_a_command_runs_as_the_job_does_and_ends_with_it(desk):
    job, inside, _ = desk.web_server("--env", "COLOUR=teal")
    line = "echo $COLOUR $PWD; echo trouble >&2; test -t 1 || exit 3"
    done = desk.run(*EXEC, job, "--", "sh", "-c", line, status=3)
    assert (done.stdout, done.stderr) == (f"teal {inside}\n".encode(), b"trouble\n")
    desk.run(*EXEC, job, "--", "sh", "-c", "kill -TERM $$", status=143)
    assert b"no-such-program" in desk.run(*EXEC, job, "no-such-program", status=127).stderr

    screen = desk.screen("exec", job)
    screen.see(PROMPT)
    screen.type("setsid sleep 600 & echo pids $$ $! $(stty size)\n")
    shell = psutil.Process(int(screen.see(r"pids (\d+) \d+ 30 100")[1]))
    desk.run("clustermgr", "rm", job)
    assert screen.status() != 0
    wait_until(lambda: not shell.is_running())
    wait_until(lambda: b"has ended" in desk.run(*EXEC, job, "true", status=1).stderr)


def test_bytes_pass_exactly_both_ways_at_once_so_tar_and_rsync_work(desk):
    need("rsync")
    job, inside, _ = desk.web_server()
    assert desk.run(*EXEC, job, "--", "cat", input=NOISE).stdout == NOISE

    (desk.folder / "my data").mkdir()
    (desk.folder / "my data/noise").write_bytes(NOISE)
    desk.run("rsync", "-a", "-e", "clustermgr exec --shell", "my data/", f"{job}:their data")
    assert (inside / "their data/noise").read_bytes() == NOISE
    desk.run("sh", "-c", f"clustermgr exec {job} -- tar c 'their data' | tar x")
    assert (desk.folder / "their data/noise").read_bytes() == NOISE
    assert desk.run("sh", "-c", f"clustermgr exec {job} -- yes | head -1").stdout == b"y\n"


def test_a_forwarded_port_serves_until_the_job_ends(desk):
    job, inside, port = desk.web_server()
    (inside / "noise").write_bytes(NOISE)
    taken = desk.run("clustermgr", "forward", job, port, status=1)
    assert f"0:{port} for any".encode() in taken.stderr

    screen = desk.screen("forward", job, f"0:{port}")
    local = screen.see(rf"127.0.0.1:(\d+) is port {port} of job {job}")[1]
    assert [fetch(local, "noise") == NOISE for _ in range(3)] == [True] * 3
    desk.run("clustermgr", "rm", job)
    screen.see("has ended")
    assert screen.status() == 0
