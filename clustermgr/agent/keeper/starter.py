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

from clustermgr.agent.accounts import NoAccount, find_account
from clustermgr.agent.keeper import leftovers, temporary_folders
from clustermgr.agent.keeper.cgroups import Cgroup
from clustermgr.agent.keeper.process_settings import soft_limits, take_umask
from clustermgr.agent.keeper.streams import CannotStart, Streams
from clustermgr.agent.keeper.wire import (
    READ_BYTES,
    UNREADABLE,
    UNREADABLE_TASK,
    Channel,
    Done,
    Exited,
    NotStarted,
    Program,
    SlotKind,
)
from clustermgr.core import processes
from clustermgr.core.states import Ending

CHANNEL = 3  # its descriptor; 1 and 2 are the slot's pipes

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE)
_LIMITS_BEHIND = {
    errno.ENOMEM: ("as", "data"),
    errno.EAGAIN: ("nproc",),
    errno.EMFILE: ("nofile",),
    errno.EBADF: ("nofile",),
}
_PROGRAMS = msgpack.Decoder(Program)
_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)  # before the keeper raises its own


def serve(kind: SlotKind, cgroup: Cgroup | None, state: Path) -> None:
    """Run programs until the keeper hangs up."""
    gc.disable()  # a collection would copy every page that is still shared with the keeper
    os.set_inheritable(CHANNEL, False)
    channel = Channel(socket.socket(fileno=CHANNEL), _PROGRAMS)
    try:
        starter = _Starter(channel, kind, _settle(kind, cgroup, state))
    except CannotStart as failure:
        channel.send(NotStarted(failure.ending, str(failure)))
        return
    with suppress(EOFError):
        while True:
            channel.send(starter.run_next())


def _settle(kind: SlotKind, cgroup: Cgroup | None, state: Path) -> dict[str, str]:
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
    user = _find_account(kind.account, state)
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


def _find_account(name: str | None, state: Path) -> pwd.struct_passwd | None:
    try:
        return find_account(name, state) if name else pwd.getpwuid(os.geteuid())
    except NoAccount as error:
        raise CannotStart(str(error), error.ending) from None
    except KeyError:
        return None  # a container image often has no entry for the account that it runs as


class _Starter:
    def __init__(
        self, channel: Channel[Program], kind: SlotKind, account_env: dict[str, str]
    ) -> None:
        self._channel, self._kind, self._account_env = channel, kind, account_env
        self._child_ended, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    def run_next(self) -> Done | NotStarted:
        try:
            program = self._channel.receive_one()
        except UNREADABLE as error:
            return NotStarted(Ending.CANNOT_START, UNREADABLE_TASK.format(error))
        try:
            with ExitStack() as opened:
                opened.callback(os.chdir, "/")
                take_umask(program, opened)
                _enter(program.folder)
                if program.downloads:
                    from clustermgr.agent.keeper.downloads import download_all

                    download_all(program)
                streams = Streams(program, opened)
                notes: list[str] = []
                temporary_folders.replace_missing(program.env, notes, opened)
                done = self._reap(program, self._spawn(program, streams, notes), streams)
                done.notes, done.unwritten = done.notes + notes, streams.finish()
                return done
        except CannotStart as failure:
            return NotStarted(failure.ending, str(failure))
        except ValueError as error:  # a NUL in any text, or an "=" in a variable's name
            return NotStarted(Ending.CANNOT_START, f"the job cannot be run as written: {error}.")

    def _spawn(self, program: Program, streams: Streams, notes: list[str]) -> int:
        env = self._account_env | program.env
        path = _find_program(program.command[0], env.get("PATH", os.defpath))
        try:
            with soft_limits(program.limits, notes):
                return os.posix_spawn(
                    path,
                    program.command,
                    env,
                    file_actions=streams.redirections,
                    setpgroup=0,
                    setsigmask=(),
                )
        except MemoryError:
            raise self._cannot_run(program, path, errno.ENOMEM) from None
        except OSError as error:
            raise self._cannot_run(program, path, error.errno or 0) from None

    def _cannot_run(self, program: Program, path: str, code: int) -> CannotStart:
        message = f'cannot run "{path}": {_why_not(path, code)}'
        for name in _LIMITS_BEHIND.get(code, ()):
            if program.limits.get(name, -1) >= 0:
                return CannotStart(f'{message} Its "{name}" limit is {program.limits[name]:,}.')
        # One account's limits are not the node's, unless all of its jobs run as that account.
        is_the_nodes = code in ((errno.ENFILE,) if self._kind.account else _SHORTAGES)
        return CannotStart(message, Ending.NODE_FAULT if is_the_nodes else Ending.CANNOT_START)

    def _reap(self, program: Program, first: int, streams: Streams) -> Done:
        """Wait for every process of the job: its orphans are our children too."""
        done, told, last_orphan_at = Done(Exited(0, 0), 0.0, 0), False, 0.0
        while True:
            try:
                pid, status, usage = os.wait4(
                    -1, os.WNOHANG if done.exited.at or streams.copies else 0
                )
            except ChildProcessError:
                break
            if pid == first and not done.exited.at:
                done.exited = Exited(status, time.monotonic())
            elif pid:
                last_orphan_at = time.monotonic()
            if pid:
                done.cpu_seconds += usage.ru_utime + usage.ru_stime
                done.largest_process_bytes = max(done.largest_process_bytes, _own_peak(usage))
                continue
            if done.exited.at and not told:
                self._channel.send(done.exited)  # the keeper ends what is left
                told = True
            streams.copy_until_readable(self._child_ended)
            os.read(self._child_ended, READ_BYTES)
        if last_orphan_at and leftovers.were_cut_off(
            program.command, done.exited.at, last_orphan_at
        ):
            done.notes.append(leftovers.CUT_OFF)
        return done


def _own_peak(usage: resource.struct_rusage) -> int:
    """A process's peak memory, or 0 if the kernel's figure is made of something else."""
    # The kernel credits a child with the memory that it shared with us before its exec.
    if usage.ru_maxrss <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + 1024:
        return 0
    # It counts mapped files too. Those come many pages to a fault, and memory only one.
    peak = usage.ru_maxrss * 1024
    return peak if usage.ru_minflt * resource.getpagesize() > peak / 2 else 0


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


def _why_not(path: str, code: int) -> str:
    if code == errno.ENOENT and os.path.exists(path):
        return "the interpreter that it names is missing, or its #! line has a Windows line ending."
    if code == errno.ENOEXEC:
        return (
            "it is not a program for this machine. A script needs a first line such as #!/bin/sh."
        )
    if code == errno.EACCES and os.path.isfile(path) and not os.access(path, os.X_OK):
        return "it is not executable. Run chmod +x on it."
    if os.path.isdir(path):
        return "it is a folder."
    return f"{os.strerror(code)}."
