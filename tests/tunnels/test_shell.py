"""`shell` and `attach` on a real pty."""

import os
import signal

import pytest

from tests.tunnels.terminals import PROMPT
from tests.waiting import wait_until

SUBMITTED = r"Submitted job (\d+\.0)"


def test_a_shell_is_a_real_terminal_in_the_callers_folder_and_gives_its_status(desk):
    screen = desk.screen("shell", "--cpus=2", COLOUR="teal")
    job = screen.see(SUBMITTED)[1]
    screen.see(PROMPT)
    screen.type("echo $COLOUR $OMP_NUM_THREADS $PWD $(stty size)\n")
    screen.see(f"teal 2 {desk.folder} 30 100")

    screen.type("trap 'echo resized $(stty size)' WINCH; echo trap$?\n")
    screen.see("trap0")
    screen.resize(40, 132)
    screen.see("resized 40 132")

    screen.type("sh -c 'echo go$0; exec sleep 600' 1\n")
    screen.see("go1")
    screen.type("\x1a")
    screen.see("Stopped")
    screen.type("fg\n")
    screen.see(r"sleep 600' 1\r\n")
    wait_until(lambda: screen.type("\x03") or (screen.see(".*") and screen.text.endswith(PROMPT)))
    screen.type("  echo left $(jobs | wc -l); exit 7\n")  # a late Ctrl-C can eat the first key
    screen.see("left 0")
    assert screen.status() == 7
    assert (desk.job(job)["status"], desk.job(job)["exit_code"]) == ("FAILED", 7)


def test_a_command_that_ends_at_once_is_still_seen(desk):
    screen = desk.screen("shell", "--", "sh", "-c", "test -t 0 && echo on a terminal")
    screen.see("on a terminal")
    assert screen.status() == 0
    assert "missing" not in screen.text


def test_it_says_so_if_the_shell_ended_while_out_of_reach(desk):
    os.mkfifo(desk.folder / "go")
    screen = desk.screen("shell", "--", "sh", "-c", "echo before; cat go; exit 6")
    job = screen.see(SUBMITTED)[1]
    screen.see("before")
    screen.process.send_signal(signal.SIGSTOP)
    desk.cluster.part("server").kill()  # `up` starts it again
    (desk.folder / "go").write_text("unseen")
    ended = "SELECT 1 FROM jobs_jobcluster WHERE id = %s AND ended_at IS NOT NULL"
    wait_until(lambda: desk.cluster.query(ended, [job.removesuffix(".0")]))
    screen.process.send_signal(signal.SIGCONT)
    screen.see("its last output is missing")
    assert screen.status() == 6


@pytest.mark.parametrize("rest", [b"\n", b"", b"; cat; cat\n"])
def test_piped_commands_run_and_the_shell_ends_with_them(desk, rest):
    assert b"got 42" in desk.run("clustermgr", "shell", input=b"echo got $((6 * 7))" + rest).stdout


def test_it_says_why_it_waits_and_ctrl_c_then_removes_it(desk):
    held = desk.run("clustermgr", "run", "--terse", "--hold", "true").stdout.decode().strip()
    screen = desk.screen("shell", "--after", held)
    job = screen.see(SUBMITTED)[1]
    screen.see(f"Not started yet.*{held}")
    screen.type("\x03")
    assert screen.status() == 130
    assert desk.job(job)["status"] == "REMOVED"


def test_it_outlasts_its_client_and_attach_shows_its_recent_output(desk):
    first = desk.screen("shell")
    job = first.see(SUBMITTED)[1]
    first.see(PROMPT)
    first.type("kept=yes; echo before$?\n")
    first.see("before0")
    first.process.send_signal(signal.SIGKILL)

    second = desk.screen("attach", job)
    second.see("before0")
    second.type("echo still $kept\r")
    second.see("still yes")
    second.type("~.")
    second.see(f"clustermgr attach {job}")
    assert (second.status(), desk.job(job)["status"]) == (0, "RUNNING")

    third = desk.screen("attach", job)
    third.see("still yes")
    desk.run("clustermgr", "rm", job, "--reason", "the GPU is wanted")
    third.see("the GPU is wanted")
    assert third.status() == 1
    shown = desk.run("clustermgr", "show", job).stdout.decode()
    assert shown.count("attached to its terminal") == 3


def test_a_forgotten_shell_ends_and_says_why(desk):
    screen = desk.screen("shell", "--idle=1s")
    job = screen.see(SUBMITTED)[1]
    screen.see(PROMPT)
    screen.type("~.")
    assert screen.status() == 0
    wait_until(lambda: desk.job(job)["status"] != "RUNNING")
    assert b"nobody had used it for 1s" in desk.run("clustermgr", "why", job).stdout
    assert b"has ended" in desk.run("clustermgr", "attach", job, status=1).stderr


def test_a_job_calls_clustermgr_as_its_owner_with_no_login(desk):
    line = "CLUSTERMGR_HOME=$PWD/none clustermgr run --wait -- echo from within"
    assert (
        desk.run("clustermgr", "run", "--wait", "--", "sh", "-c", line).stdout == b"from within\n"
    )
