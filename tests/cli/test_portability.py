"""The commands that a laptop needs, run without what macOS and Windows lack."""

import subprocess
import sys
from pathlib import Path

from clustermgr.cli.main import COMMANDS
from tests.terminal import until_file
from tests.waiting import wait_until

LINUX_ONLY = """
    select.epoll os.pidfd_open os.sched_getaffinity os.memfd_create os.eventfd os.pipe2 os.splice
    os.getxattr os.posix_fallocate os.fdatasync os.setresuid os.O_PATH os.O_TMPFILE os.waitid
    resource.prlimit resource.RLIMIT_MSGQUEUE signal.SIGPWR signal.SIGRTMIN signal.sigtimedwait
    signal.pidfd_send_signal socket.SO_PEERCRED socket.TCP_KEEPIDLE socket.TCP_USER_TIMEOUT
    time.CLOCK_BOOTTIME selectors.EpollSelector
"""
UNIX_ONLY = """
    fcntl termios tty pty pwd grp resource os.fork os.getuid os.geteuid os.getgid os.setsid os.nice
    os.killpg os.mkfifo os.chown os.openpty os.uname os.O_NONBLOCK os.O_NOFOLLOW os.O_CLOEXEC
    select.poll signal.SIGHUP signal.SIGWINCH signal.SIGPIPE signal.SIGKILL signal.SIGUSR1
    signal.pthread_sigmask selectors.PollSelector
"""
# The standard library chose its own ways when it was loaded, so it is loaded first.
PRELUDE = """
import asyncio, importlib, os, selectors, shlex, shutil, ssl, subprocess, sys, tempfile
selectors.DefaultSelector = selectors.SelectSelector
for name in sys.argv[1].split():
    module, _, member = name.partition(".")
    if not member:
        sys.modules[module] = None
    elif sys.modules.get(module, True):
        vars(importlib.import_module(module)).pop(member, None)

def hide(path):
    if str(path).startswith(("/proc", "/sys")):
        raise FileNotFoundError(2, "No such file or directory", path)

sys.addaudithook(lambda event, given: event in ("open", "os.scandir") and hide(given[0]))
os.stat = lambda path, stat=os.stat, **options: hide(path) or stat(path, **options)
from clustermgr.cli.main import main

def command(line):
    assert not main(shlex.split(line), standalone_mode=False), line
"""


def run_without(missing, live, program):
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + program, missing],
        env=live.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_macos(cli, live):
    Path("in").write_text("sent\n")
    Path("job.sub").write_text("executable = /bin/true\nlog = job.log\nqueue")
    for_servers = ("up", "agent", "operations")
    lines = [
        f"{name} --help" for name, (module, _) in COMMANDS.items() if module not in for_servers
    ]
    lines += ["run --wait --send in -- cp in out", "submit --wait job.sub", "q", "nodes", "usage"]
    program = f"[command(line) for line in {lines!r}]\n"
    program += "import clustermgr as c\n"
    program += "assert c.Client().submit(c.JobDescription(executable='/bin/true')).wait()"

    run_without(LINUX_ONLY, live, program)

    assert Path("out").read_text() == "sent\n"
    assert "Job terminated" in Path("job.log").read_text()


def test_windows(cli, live):
    ended = cli.submit("--wait --array 2 -- sh -c 'echo said; kill -USR1 $$'", status=1)
    running = cli.submit(f"-- {until_file('never')}")
    wait_until(lambda: cli.statuses(running) == ["RUNNING"])
    lines = [f"q {ended}", f"logs -f {ended}", f"logs -n 1 {ended}.0", f"exec {running} -- echo in"]
    lines += ["q", "login --help", "forward --help", "ssh-config"]

    printed = run_without(LINUX_ONLY + UNIX_ONLY, live, f"[command(line) for line in {lines!r}]")

    assert "SIGUSR1" in printed
    assert "said\nsaid\nsaid\nin\n" in printed
