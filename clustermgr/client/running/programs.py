"""The program that `run` is given: whether it can start, and whether it can travel."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from clustermgr.core.errors import BadInput

_INTERPRETERS = r"python[0-9.]*|bash|sh|Rscript|julia|perl|ruby|node"


def script_name(command: Sequence[str]) -> str | None:
    """In a listing, `train.py` says more than the `python` that the server would choose."""
    is_interpreter = re.fullmatch(_INTERPRETERS, os.path.basename(command[0]))
    script = next((word for word in command[1:] if not word.startswith("-")), "")
    return os.path.basename(script) if is_interpreter and os.path.isfile(script) else None


def check_program(program: str, search_path: str | None) -> None:
    """Catch here what would otherwise fail every job, one by one."""
    if shutil.which(program, path=search_path):
        return
    if os.path.isdir(program) and "/" in program:
        raise BadInput(f'"{program}" is a folder, not a program.')
    if os.path.isfile(program) and not os.access(program, os.X_OK):
        advice = f"Run `chmod +x {program}`, or put its interpreter before it."
        raise BadInput(f'"{program}" is not executable. {advice}')
    if os.path.isfile(program):
        advice = f"For the file in this folder, write ./{program}."
    elif " " in program or "=" in program:
        advice = "No shell is used: give each word apart, or write sh -c '...'."
    else:
        advice = "If only the nodes have it, put `env` before it."
    raise BadInput(f'There is no command "{program}" on this machine. {advice}')


def is_local(program: str) -> bool:
    """A program named by a relative path would be missing from a scratch folder."""
    is_below = "/" in program and not os.path.normpath(program).startswith(("/", "../"))
    return is_below and os.path.isfile(program)


def is_installed(folder: str) -> bool:
    """Whether it holds an environment's programs, which find no packages anywhere else."""
    root = Path(os.path.abspath(folder)).parent
    is_python = (root / "pyvenv.cfg").is_file() or (root / "conda-meta").is_dir()
    return is_python or root.name == "node_modules"
