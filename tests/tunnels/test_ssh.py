"""OpenSSH's own clients, after `clustermgr ssh-config`."""

import socket
from contextlib import suppress

import pytest

from tests.tunnels.conftest import need
from tests.tunnels.terminals import PROMPT
from tests.tunnels.test_exec import NOISE, fetch
from tests.waiting import wait_until

CONFIG = ("-F", "config")


@pytest.fixture(autouse=True)
def _configured(desk):
    need("ssh")
    (desk.folder / "config").write_bytes(desk.run("clustermgr", "ssh-config").stdout)


def test_commands_and_terminals_get_the_jobs_variables(desk):
    job, inside, _ = desk.web_server("--env", "COLOUR=teal", "--env", "PATH=/job:/usr/bin:/bin")
    # As an editor starts it: with none of this shell's variables.
    bare = ("env", "-i", "/usr/bin/ssh", *CONFIG)
    done = desk.run(
        *bare, f"job-{job}", "echo $COLOUR $PATH; cat >&2; exit 4", input=b"in", status=4
    )
    assert (done.stdout, done.stderr) == (b"teal /job:/usr/bin:/bin\n", b"in")

    screen = desk.screen(f"job-{job}", program=("ssh", *CONFIG))
    screen.see(PROMPT)
    screen.type("echo $COLOUR $PATH $PWD $(stty size); exit 5\n")
    screen.see(f"teal /job:/usr/bin:/bin {inside} 30 100")
    assert screen.status() == 5
    assert b"There is no job" in desk.run(*bare, "job-999999.0", "true", status=255).stderr


def test_scp_sftp_and_a_local_forward_reach_the_job(desk):
    job, inside, port = desk.web_server()
    (desk.folder / "noise").write_bytes(NOISE)
    desk.run("scp", *CONFIG, "noise", f"job-{job}:copy")
    assert (inside / "copy").read_bytes() == NOISE
    desk.run("sftp", *CONFIG, "-b", "-", f"job-{job}", input=b"get copy back\n")
    assert (desk.folder / "back").read_bytes() == NOISE

    with socket.create_server(("127.0.0.1", 0)) as probe:
        local = probe.getsockname()[1]
    desk.screen("-N", "-L", f"{local}:localhost:{port}", f"job-{job}", program=("ssh", *CONFIG))

    def fetched():
        with suppress(OSError):
            return fetch(local, "copy")

    assert wait_until(fetched) == NOISE
