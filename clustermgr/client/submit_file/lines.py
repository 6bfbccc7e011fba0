"""The lines of a submit file or an item list, and the commands that may supply them."""

import os
import re
import shlex
from collections.abc import Iterator

from clustermgr.client import text_files
from clustermgr.client.submit_file.columns import refuse_late_marks
from clustermgr.client.submit_file.context import Context, Place, quoted
from clustermgr.core.errors import BadInput

REMARK = re.compile(r"\s#(?![0-9a-fA-F]{6}\b)")  # but #ff0000 is a colour
_STARTS_A_STATEMENT = re.compile(r"\+?[\w.]+\s*=|queue\b|\s*$", re.IGNORECASE)


class Lines:
    """Yields trimmed lines, joined where one ends in a backslash, without blanks and comments."""

    def __init__(self, text: str, source: str) -> None:
        self._lines = text.split("\n")
        self._source = source
        self._next = 0
        self._start = 0

    @property
    def place(self) -> Place:
        """Where the line that was last yielded begins."""
        return Place(self._source, self._start + 1)

    def __iter__(self) -> Iterator[str]:
        while self._next < len(self._lines):
            self._start = self._next
            line = self._take().strip()
            if line and line[0] != "#" and (line := self._continued(line)):
                yield line

    def _take(self) -> str:
        self._next += 1
        return self._lines[self._next - 1]

    def _continued(self, line: str) -> str:
        parts = []
        while line.endswith("\\"):
            parts.append(line[:-1])
            line = self._continuation()
        return "".join((*parts, line)).strip()

    def _continuation(self) -> str:
        while self._next < len(self._lines):
            line = self._take().strip()
            if not line.startswith("#"):
                return line
            # People comment out a value's last line as often as one in its middle.
            following = self._lines[self._next] if self._next < len(self._lines) else ""
            if not line.endswith("\\") and _STARTS_A_STATEMENT.match(following):
                break
        return ""

    def block(self, tag: str) -> str:
        """The lines up to `@tag`, as they are."""
        return self.until(f"@{tag}", alone=True)[0].strip()

    def until(self, closer: str, *, alone: bool = False) -> tuple[str, str]:
        """The lines before the one that starts with this word, and the rest of that one."""
        start = self._next
        while self._next < len(self._lines):
            first, *rest = self._take().split(maxsplit=1) or [""]
            if first == closer and not (alone and rest):
                return "\n".join(self._lines[start : self._next - 1]), "".join(rest)
        raise BadInput(f"what starts here has no closing {closer} line.")


def file_text(name: str, context: Context) -> str:
    """The text of a file, or the output of `command |`."""
    name = refuse_late_marks(name).strip()
    if name.endswith("|"):
        return _output_of(name[:-1].strip(), context)
    if not name:
        raise BadInput("a file name is missing.")
    return text_files.read_text(name if name == "-" else os.path.join(context.folder, name))


def _output_of(command: str, context: Context) -> str:
    import subprocess  # late: few files run a command

    try:
        words = shlex.split(command) or [""]
        process = subprocess.Popen(
            words,
            cwd=context.folder,
            env=context.environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise BadInput(f"cannot run {quoted(command)}: {cause}.") from None
    with process:
        output = process.stdout.read(text_files.MAX_BYTES + 1) if process.stdout else b""
    text = text_files.decoded(output, f"the output of {quoted(command)}")
    if process.returncode:
        raise BadInput(f"{quoted(command)} failed with exit code {process.returncode}.")
    return text
