"""`run`'s --stdin, --output and --error."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import IO

from clustermgr.client.running.sweeps import Sweep, mentions
from clustermgr.core.errors import BadInput

_OUR_STREAMS = ("/dev/stdout", "/dev/stderr", "/dev/tty", "/dev/fd/", "/proc/self/")


def check(
    stdin: str | None,
    stdout: str | None,
    stderr: str | None,
    sweep: Sweep,
    warn: Callable[[str], None],
    *,
    has_parents: bool,
) -> None:
    _check_output("--output", stdout, sweep, warn)
    _check_output("--error", stderr, sweep, warn)
    if stdin and not is_stream(stdin):
        for path in sweep.each(stdin) if sweep.varies(stdin) else [stdin]:
            _check_input(path, may_come_later=has_parents)
        _check_apart(stdin, [stdout, stderr])


def _check_output(flag: str, path: str | None, sweep: Sweep, warn: Callable[[str], None]) -> None:
    if not path or path == os.devnull:
        return
    if path.startswith(_OUR_STREAMS):
        warn(f"{flag} {path} is opened on the node, not here. --wait shows a job's output.")
    elif os.path.isdir(path):
        warn(f"{flag} {path} is a folder, so jobs cannot start until it is gone.")
    if sweep.size == 1 or mentions(path, "index"):
        return
    named = [column for column, name in enumerate(sweep.variables) if mentions(path, name)]
    if len({tuple(row[column] for column in named) for row in sweep.items}) < sweep.size:
        raise BadInput(
            f"Several jobs would write over each other in {flag} {path}. "
            "Put {index} in the file's name."
        )


def _check_input(path: str, *, may_come_later: bool) -> None:
    if os.path.isdir(path):
        raise BadInput(f"--stdin {path} is a folder. Give a file, or - for this command's input.")
    if not os.access(path, os.R_OK) and (os.path.exists(path) or not may_come_later):
        cause = "you may not read it" if os.path.exists(path) else "there is no such file"
        raise BadInput(f"Cannot read --stdin {path}: {cause}.")


def _check_apart(stdin: str, outputs: list[str | None]) -> None:
    real = os.path.realpath(stdin)
    if real != os.devnull and real in (os.path.realpath(each) for each in outputs if each):
        raise BadInput(f"{stdin} would be emptied for the job's output before it was read.")


def is_stream(path: str) -> bool:
    """Whether only this process can read it, as with `-` and a shell's `<(...)`."""
    if path == "-" or path.startswith(("/dev/stdin", "/dev/fd/", "/proc/self/")):
        return True
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def spool(path: str) -> IO[bytes]:
    """A stream's bytes in a file that can be hashed and sent, and goes when it is closed."""
    import tempfile  # late: few jobs are given a stream

    copy = tempfile.NamedTemporaryFile(prefix="clustermgr-stdin-")  # noqa: SIM115
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as source:
            shutil.copyfileobj(source, copy)
        copy.flush()
    except OSError as error:
        if error.errno == errno.EBADF:
            raise BadInput("Cannot read --stdin -: standard input is closed.") from None
        raise BadInput(f"Cannot copy --stdin {path} to {copy.name}: {error.strerror}.") from None
    return copy
