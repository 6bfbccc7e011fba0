"""A slot's own process. It runs one program at a time, with the job's rights and no others."""

import gc
import os
import pwd
import resource
import signal
import socket
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from msgspec import msgpack

from clustermgr.agent.accounts import NoAccount, find_account
from clustermgr.agent.keeper import shells, temporary_folders
from clustermgr.agent.keeper.cgroups import Cgroup
from clustermgr.agent.keeper.disk import DiskWatch
from clustermgr.agent.keeper.inside.visitors import Visitors
from clustermgr.agent.keeper.process_settings import take_umask
from clustermgr.agent.keeper.spawning import as_written, spawn
from clustermgr.agent.keeper.streams import CannotStart, Streams
from clustermgr.agent.keeper.supervision import Supervision
from clustermgr.agent.keeper.waiting import ChildAlarm
from clustermgr.agent.keeper.wire import (
    UNREADABLE,
    UNREADABLE_TASK,
    Channel,
    Done,
    NotStarted,
    Program,
    SlotKind,
)
from clustermgr.core import processes
from clustermgr.core.states import Ending

CHANNEL, DOOR = 3, 4  # their descriptors; 1 and 2 are the slot's pipes

_PROGRAMS = msgpack.Decoder(Program)
_FILE_LIMIT = resource.getrlimit(resource.RLIMIT_NOFILE)  # before the keeper raises its own


def serve(kind: SlotKind, cgroup: Cgroup | None, state: Path) -> None:
    """Run programs until the keeper hangs up."""
    gc.disable()  # a collection would copy every page that is still shared with the keeper
    os.set_inheritable(CHANNEL, False)
    os.set_inheritable(DOOR, False)
    channel = Channel(socket.socket(fileno=CHANNEL), _PROGRAMS)
    try:
        starter = _Starter(channel, kind, _settle(kind, cgroup, state))
    except CannotStart as failure:
        channel.send(NotStarted(failure.ending, str(failure)))
        return
    with suppress(EOFError):
        while True:
            channel.send(starter.run_next())


def _settle(kind: SlotKind, cgroup: Cgroup | None, state: Path) -> pwd.struct_passwd | None:
    """Enter the cgroup and take the account."""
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
    return user


def _find_account(name: str | None, state: Path) -> pwd.struct_passwd | None:
    try:
        return find_account(name, state) if name else pwd.getpwuid(os.geteuid())
    except NoAccount as error:
        raise CannotStart(str(error), error.ending) from None
    except KeyError:
        return None  # a container image often has no entry for the account that it runs as


class _Starter:
    def __init__(
        self, channel: Channel[Program], kind: SlotKind, user: pwd.struct_passwd | None
    ) -> None:
        self._channel, self._kind, self._alarm = channel, kind, ChildAlarm()
        self._door = socket.socket(fileno=DOOR)
        self._door.setblocking(False)
        self._shell = user.pw_shell if user else ""
        self._account_env = (
            {"HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name} if user else {}
        )

    def run_next(self) -> Done | NotStarted:
        try:
            program = self._channel.receive_one()
        except UNREADABLE as error:
            return NotStarted(Ending.CANNOT_START, UNREADABLE_TASK.format(error))
        try:
            with ExitStack() as opened:
                return self._run(program, opened)
        except CannotStart as failure:
            return NotStarted(failure.ending, str(failure))
        except ValueError as error:
            return NotStarted(Ending.CANNOT_START, str(as_written(error)))

    def _run(self, program: Program, opened: ExitStack) -> Done:
        notes: list[str] = []
        self._prepare(program, notes, opened)
        streams = Streams(program, opened)
        visitors = Visitors(self._door, program, self._shell)
        opened.callback(visitors.close)
        disk = DiskWatch(program.folder, program.disk_mib) if program.disk_mib else None
        supervision = Supervision(streams, visitors, disk, self._alarm, self._channel.send)
        supervision.hold_start()
        terminal = visitors.terminal
        first = spawn(
            program,
            [*(terminal.pty.redirections if terminal else ()), *streams.redirections],
            notes,
            own_session=program.interactive,
            own_account=bool(self._kind.account),
        )
        done = supervision.follow(first, program.command)
        done.notes += notes
        return done

    def _prepare(self, program: Program, notes: list[str], opened: ExitStack) -> None:
        """Enter its folder, and fill in what only its account can know."""
        opened.callback(os.chdir, "/")
        take_umask(program, opened)
        program.env = self._account_env | program.env
        if program.at_home:
            program.folder = program.env["PWD"] = self._account_env.get("HOME", "/")
        _enter(program.folder)
        if program.at_home:
            shell = shells.usable({}, self._shell)
            program.env = shells.login_variables(shell, program.env, notes) | program.env
        if program.downloads:
            from clustermgr.agent.keeper.downloads import download_all

            download_all(program)
        temporary_folders.replace_missing(program.env, notes, opened)


def _enter(folder: str) -> None:
    try:
        os.chdir(folder)
    except OSError as error:
        raise CannotStart(f'cannot enter the folder "{folder}": {error.strerror}.') from None
