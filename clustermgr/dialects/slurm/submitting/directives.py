"""A batch script, and the #SBATCH lines at its top."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from clustermgr.core.errors import BadInput
from clustermgr.dialects.slurm.arguments import HelpWanted, Syntax

# It travels in the job's environment, of which Linux allows 2 MiB with the arguments.
MAX_SCRIPT_BYTES = 2**20
MAX_DIRECTIVE_CHARACTERS = 32_768
_DIRECTIVE = re.compile(r"#(?:SBATCH|SLURM(?=\s+-))(.*)")
_ANY_DIRECTIVE = re.compile(rb"^#SBATCH\s*-", re.MULTILINE)
_QUEUE_STATEMENT = re.compile(rb"^[ \t]*queue\b", re.MULTILINE | re.IGNORECASE)
_SHELL_LINE = re.compile(rb"(\xef\xbb\xbf)?#![^\n]*sh\b")
_FOREIGN = re.compile(r"#(PBS|BSUB)\s")


def _top(path: str) -> bytes:
    with suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(MAX_SCRIPT_BYTES)
    return b""


def is_batch_script(path: str) -> bool:
    """As against a submit file, which some begin with a #! line."""
    top = _top(path)
    if _ANY_DIRECTIVE.search(top):
        return top.lstrip(b"\xef\xbb\xbf").startswith(b"#!") or not _QUEUE_STATEMENT.search(top)
    return bool(_SHELL_LINE.match(top)) and not _QUEUE_STATEMENT.search(top)


def warning_for(command: Sequence[str]) -> str | None:
    """For `run`, whose program may be the script, or a shell that is given it."""
    is_shell = bool(command) and command[0].endswith("sh")
    for path in command[: 1 + is_shell]:
        if _ANY_DIRECTIVE.search(_top(path)):
            return (
                f"{path} has #SBATCH lines, which `run` does not read. "
                f"`clustermgr submit {path}` does."
            )
    return None


def script_text(data: bytes) -> str:
    """Where Slurm refuses it too, the error is in Slurm's words."""
    if not data.strip():
        raise BadInput("Batch script is empty!")
    if b"\r\n" in data:
        raise BadInput(
            "Batch script contains DOS line breaks (\\r\\n) instead of expected UNIX line breaks "
            "(\\n). Convert it with dos2unix."
        )
    if b"\r" in data.partition(b"\n")[0]:
        raise BadInput("Batch script contains Mac line breaks (\\r). Convert it with mac2unix.")
    if not re.match(rb"(\xef\xbb\xbf)?#![ \t]*\S", data):
        raise BadInput(
            "This does not look like a batch script.  The first line must start with #! followed "
            "by the path to an interpreter. For instance: #!/bin/sh"
        )
    if len(data) > MAX_SCRIPT_BYTES:
        raise BadInput("A batch script may take 1 MiB. Let a short one call this one.")
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode("utf-8-sig")
    raise BadInput("The batch script is not UTF-8 text. Save it as UTF-8.")


def read(script: str, syntax: Syntax, warn: Callable[[str], None]) -> dict[str, str]:
    """Its options by long name, last given last."""
    options: dict[str, str] = {}
    for number, text in _directives(script, warn):
        if len(text) > MAX_DIRECTIVE_CHARACTERS:
            raise BadInput(f"line {number}: it may have {MAX_DIRECTIVE_CHARACTERS:,} characters.")
        try:
            given, others = syntax.read(shlex.split(text, comments=True))
        except HelpWanted:
            raise BadInput(f"line {number}: --help is not a directive.") from None
        except ValueError as error:
            raise BadInput(f"line {number}: {error}") from None
        if others and others[0].lower() in ("hetjob", "packjob", ":"):
            raise BadInput(f"line {number}: heterogeneous jobs are not supported.")
        if others:
            raise BadInput(f"line {number}: Invalid directive found in batch script: {others[0]}")
        options = merged(options, given)
    return options


def merged(*sources: dict[str, str]) -> dict[str, str]:
    """A later option wins, and comes later: of two that exclude each other, the last counts."""
    options: dict[str, str] = {}
    for source in sources:
        for name, value in source.items():
            options.pop(name, None)
            options[name] = value
    return options


def _directives(script: str, warn: Callable[[str], None]) -> Iterator[tuple[int, str]]:
    first_command, warnings = 0, dict[str, str]()
    for number, line in enumerate(script.split("\n"), 1):
        directive, bare = _DIRECTIVE.match(line), line.strip()
        if directive and not first_command:
            yield number, directive[1]
        elif directive:
            cause = f"it follows the first command, on line {first_command}"
            warnings.setdefault("late", f"line {number} is ignored, as in Slurm: {cause}.")
        elif _DIRECTIVE.match(bare) and not first_command:
            warnings.setdefault(
                "indented", f"line {number} is ignored, as in Slurm: it is indented."
            )
        elif (foreign := _FOREIGN.match(line)) and not first_command:
            warnings.setdefault("foreign", f"line {number}: #{foreign[1]} lines are not read.")
        elif bare and not bare.startswith("#"):
            first_command = first_command or number
    for text in warnings.values():
        warn(text)
