"""Running one of Slurm's commands by name, and writing them all into a folder."""

import gc
import io
import os
import re
import shlex
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from clustermgr.core.errors import BadInput, ClusterError, Refused
from clustermgr.dialects.slurm.arguments import HelpWanted

NAMES = ("sbatch", "squeue", "scancel", "sacct", "scontrol", "sinfo", "srun", "salloc", "sacctmgr")
# The Slurm whose answers the tests hold. Tools read it to choose their options.
SLURM_VERSION = "22.05.8"
_MARK = "# Written by `clustermgr slurm install`."


class Failure(ClusterError):
    """Slurm's own words, printed as they are, and its exit status."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


def run(name: str, arguments: list[str]) -> int:
    if arguments[:1] in (["--version"], ["-V"]):
        print(f"slurm {SLURM_VERSION}")
        return 0
    gc.disable()  # these make much data and no garbage
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = import_module(f"{__package__}.{name}").main(arguments)
        sys.stdout.flush()
        return status
    except HelpWanted as wanted:
        print(wanted)
        return 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Failure as failure:
        print(failure, file=sys.stderr)
        return failure.status
    except (ClusterError, OSError) as error:
        complain(name, error)
        return 1
    except KeyboardInterrupt:
        return 130


def repeat(show: Callable[[], None], seconds: str | None) -> int:
    """Once, or for ever if --iterate gave the seconds."""
    if seconds is not None and not re.fullmatch("[1-9][0-9]{0,5}", seconds):
        raise BadInput(f"--iterate={seconds} is not a number of seconds.")
    show()
    while seconds:
        print(flush=True)
        time.sleep(int(seconds))
        show()
    return 0


def complain(command: str, error: object) -> None:
    print(f"{command}: error: {error}", file=sys.stderr, flush=True)


def warn(command: str, text: str) -> None:
    print(f"{command}: warning: {text}", file=sys.stderr, flush=True)


def install(folder: Path) -> None:
    """Only files that this wrote are replaced."""
    for path in (folder / name for name in NAMES):
        if os.path.lexists(path) and not is_ours(path):
            raise Refused(f"{path} exists, and is not clustermgr's. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    for name in NAMES:
        start = shlex.join([sys.executable, "-P", "-m", str(__package__), name])
        # Debian's sh would drop exported functions, such as `module`, on the way to the job.
        (folder / name).write_text(f'#!/bin/bash -p\n{_MARK}\nexec {start} "$@"\n')
        (folder / name).chmod(0o755)


def is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK.encode() in file.read(100)
