"""A slot's own process. It runs one program at a time, with the job's rights and no others."""

import errno
import gc
import os
import pwd
import resource
import signal
import socket
import time
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from msgspec import msgpack

from clustermgr.agent.keeper.cgroups import Cgroup
from clustermgr.agent.keeper.streams import CannotStart, Tail, open_streams
from clustermgr.agent.keeper.wire import Channel, Done, Exited, NotStarted, Program, SlotKind
from clustermgr.core import processes
from clustermgr.core.states import Ending

TAIL_SECONDS = 0.5
CHANNEL = 3  # its descriptor; 1 and 2 are the slot's pipes

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE)
_PROGRAMS = msgpack.Decoder(Program)
_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)  # before the keeper raises its own


def serve(kind: SlotKind, cgroup: Cgroup | None) -> None:
    """Run programs until the keeper hangs up."""
    gc.disable()  # a collection would copy every page that is still shared with the keeper
    os.set_inheritable(CHANNEL, False)
    channel = Channel(socket.socket(fileno=CHANNEL), _PROGRAMS)
    try:
        starter = _Starter(channel, kind, _settle(kind, cgroup))
    except CannotStart as failure:
        channel.send(NotStarted(failure.ending, str(failure)))
        return
    with suppress(EOFError):
        while True:
            channel.send(starter.run(channel.receive_one()))


def _settle(kind: SlotKind, cgroup: Cgroup | None) -> dict[str, str]:
    """Enter the cgroup and take the account. Returns the variables that describe the account."""
    # A job that signals its parent, or all of its user's processes, must not end us.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)  # or the job would inherit "ignore"
    os.setsid()
    processes.adopt_orphans("clustermgr-slot")
    resource.setrlimit(resource.RLIMIT_NOFILE, _FILE_LIMIT)
    with suppress(OSError):  # a machine short of memory should lose a job, not its agent
        Path("/proc/self/oom_score_adj").write_text("500")
    if kind.downloads:  # now, as the job's account may be unable to read our files
        import_module("clustermgr.agent.keeper.downloads")
    user = _find_account(kind.account)
    if user and kind.account and user.pw_uid == 0:
        raise CannotStart(
            f'"{kind.account}" is another name for root, and jobs may not run as root.'
        )
    try:
        if user and kind.account:
            os.initgroups(user.pw_name, user.pw_gid)
            for pipe in (1, 2):  # or the job could not open /dev/stdout
                os.fchown(pipe, user.pw_uid, user.pw_gid)
        if cgroup:
            cgroup.join()
        if user and kind.account:
            os.setresgid(user.pw_gid, user.pw_gid, user.pw_gid)
            os.setresuid(user.pw_uid, user.pw_uid, user.pw_uid)
            os.umask(0o022)
    except OSError as error:
        raise CannotStart(f"cannot set up a slot: {error}.", Ending.NODE_FAULT) from None
    return {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name} if user else {}


def _find_account(name: str | None) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name) if name else pwd.getpwuid(os.geteuid())
    except KeyError:
        if name is None:
            return None  # a container image often has no entry for the account that it runs as
        raise CannotStart(
            f'this node has no Unix account "{name}". Ask an administrator to add it.'
        ) from None


class _Starter:
    def __init__(
        self, channel: Channel[Program], kind: SlotKind, account_env: dict[str, str]
    ) -> None:
        self._channel, self._account_env = channel, account_env
        # One account's limits are not the node's, unless all of its jobs run as that account.
        self._node_errors = (errno.ENFILE,) if kind.account else _SHORTAGES

    def run(self, program: Program) -> Done | NotStarted:
        try:
            with ExitStack() as opened:
                opened.callback(os.chdir, "/")
                _enter(program.folder)
                if program.downloads:
                    from clustermgr.agent.keeper.downloads import download_all

                    download_all(program)
                redirections, tails = open_streams(program, opened)
                return self._reap(self._spawn(program, redirections), tails)
        except CannotStart as failure:
            return NotStarted(failure.ending, str(failure))
        except ValueError as error:  # a NUL in any text, or an "=" in a variable's name
            return NotStarted(Ending.CANNOT_START, f"the job cannot be run as written: {error}.")

    def _spawn(self, program: Program, redirections: list[tuple[int, int, int]]) -> int:
        env = self._account_env | program.env
        path = _find_program(program.command[0], env.get("PATH", os.defpath))
        try:
            return os.posix_spawn(
                path, program.command, env, file_actions=redirections, setpgroup=0, setsigmask=()
            )
        except OSError as error:
            ending = Ending.NODE_FAULT if error.errno in self._node_errors else Ending.CANNOT_START
            raise CannotStart(f'cannot run "{path}": {_why_not(path, error)}', ending) from None

    def _reap(self, first: int, tails: list[Tail]) -> Done:
        """Wait for every process of the job: its orphans are our children too."""
        exited, told = Exited(0, 0), False
        cpu_seconds, largest_kib = 0.0, 0
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG if exited.at or tails else 0)
            except ChildProcessError:
                break
            if pid == first and not exited.at:
                exited = Exited(status, time.monotonic())
            if pid:
                cpu_seconds += usage.ru_utime + usage.ru_stime
                largest_kib = max(largest_kib, usage.ru_maxrss)
                continue
            if exited.at and not told:
                self._channel.send(exited)  # the keeper ends what is left
                told = True
            signal.sigtimedwait([signal.SIGCHLD], TAIL_SECONDS)
            self._copy(tails)
        self._copy(tails)
        # The kernel credits a child with the memory that it shared with us before its exec.
        ours_kib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024
        return Done(exited, cpu_seconds, largest_kib * 1024 if largest_kib > ours_kib else 0)

    def _copy(self, tails: list[Tail]) -> None:
        for tail in tails:
            for written in tail.news():
                self._channel.send(written)


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise CannotStart(f'cannot enter the folder "{folder}": {error.strerror}.') from None


def _find_program(name: str, search_path: str) -> str:
    if "/" in name:
        return name
    for folder in search_path.split(":"):
        path = f"{folder or '.'}/{name}"
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    hint = (
        f' To run the file in the job\'s folder, write "./{name}".' if os.path.isfile(name) else ""
    )
    raise CannotStart(f'there is no program "{name}" in the job\'s PATH on this node.{hint}')


def _why_not(path: str, error: OSError) -> str:
    if error.errno == errno.ENOENT and os.path.exists(path):
        return "the interpreter that it names is missing, or its #! line has a Windows line ending."
    if error.errno == errno.ENOEXEC:
        return (
            "it is not a program for this machine. A script needs a first line such as #!/bin/sh."
        )
    if error.errno == errno.EACCES and os.path.isfile(path) and not os.access(path, os.X_OK):
        return "it is not executable. Run chmod +x on it."
    return f"{error.strerror}."
