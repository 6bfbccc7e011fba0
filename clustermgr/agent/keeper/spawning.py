"""Starting one program, and saying why if it does not start."""

import errno
import os
from typing import Any

from clustermgr.agent.keeper.process_settings import give_back_limits, take_limits
from clustermgr.agent.keeper.streams import CannotStart
from clustermgr.agent.keeper.wire import Program
from clustermgr.core.launching import spawn_in_session
from clustermgr.core.states import Ending

_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.ENFILE, errno.EMFILE)
_LIMITS_BEHIND = {
    errno.ENOMEM: ("as", "data"),
    errno.EAGAIN: ("nproc",),
    errno.EMFILE: ("nofile",),
    errno.EBADF: ("nofile",),
}


def spawn(
    program: Program,
    redirections: list[tuple[Any, ...]],
    notes: list[str],
    *,
    own_session: bool,
    own_account: bool = True,
) -> int:
    taken = []
    try:
        path = _find_program(program.command[0], program.env.get("PATH", os.defpath))
        taken = take_limits(program.limits, notes)
        if own_session:
            return spawn_in_session(path, program.command, program.env, redirections)
        return os.posix_spawn(
            path,
            program.command,
            program.env,
            file_actions=redirections,
            setsigmask=(),
            setpgroup=0,
        )
    except ValueError as error:
        raise as_written(error) from None
    except MemoryError:
        raise _cannot_run(program, path, errno.ENOMEM, own_account) from None
    except OSError as error:
        raise _cannot_run(program, path, error.errno or 0, own_account) from None
    finally:
        give_back_limits(taken)


def as_written(error: ValueError) -> CannotStart:
    """For a NUL in any text, or an "=" in a variable's name."""
    return CannotStart(f"the job cannot be run as written: {error}.")


def _cannot_run(program: Program, path: str, code: int, own_account: bool) -> CannotStart:
    message = f'cannot run "{path}": {_why_not(path, code)}'
    for name in _LIMITS_BEHIND.get(code, ()):
        if program.limits.get(name, -1) >= 0:
            return CannotStart(f'{message} Its "{name}" limit is {program.limits[name]:,}.')
    # One account's limits are not the node's, unless all of its jobs run as that account.
    is_the_nodes = code in ((errno.ENFILE,) if own_account else _SHORTAGES)
    return CannotStart(message, Ending.NODE_FAULT if is_the_nodes else Ending.CANNOT_START)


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
