"""What one expansion works in, and how its errors and warnings name their place."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from clustermgr.client.files import Uploads
from clustermgr.client.submit_file.server import Server
from clustermgr.core.errors import BadInput

MAX_TOTAL_CHARACTERS = 500_000_000
MAX_WARNINGS = 100
COMMAND_LINE = "the command line"
CLUSTER = "\ud800"  # the mark that stands for the job cluster's id: see `columns`
_CHARACTERS_PER_ENTRY = 20

Collected = TypeVar("Collected", bound=Sized)


class Place(NamedTuple):
    source: str
    line: int = 0
    is_data: bool = False  # a value from Python, in which an unknown $(word) is plain text

    def __str__(self) -> str:
        numbered = self.line and self.source != COMMAND_LINE
        return f"{self.source}, line {self.line}" if numbered else self.source


class SubmitError(BadInput):
    """An error that already names its place."""


@contextmanager
def at(place: Place, subject: str = "") -> Iterator[None]:
    """Name the place in errors. The innermost place wins."""
    try:
        yield
    except SubmitError:
        raise
    except BadInput as error:
        message = ": ".join(filter(None, (str(place), subject, str(error))))
        if re.search(r"\s#", message) and "remark" not in message:
            message += " A remark needs a line of its own."
        raise SubmitError(readable(message)) from None


def readable(text: str) -> str:
    """Show the marks of `columns` as the references that they stand for."""
    return re.sub("[\ud800-\udbff]", "$(...)", text)


def quoted(text: str) -> str:
    return f'"{text}"' if len(text) <= 80 else f'"{text[:77]}..."'


@dataclass
class Context:
    folder: str  # the current directory, which relative paths start at
    environ: Mapping[str, str]
    uploads: Uploads
    source: str = ""  # the submit file's name
    now: float = field(default_factory=time.time)
    warnings: dict[object, str] = field(default_factory=dict)
    folders_to_make: set[str] = field(default_factory=set)
    origins: dict[int, dict[str, Any]] = field(default_factory=dict)  # by device
    characters: int = 0
    server: Server = field(default_factory=Server)
    cluster_number: int = 1  # which of the file's job clusters is being made
    cluster_ids: dict[int, int] = field(default_factory=dict)  # by that number
    schedules: dict[int, str] | None = None  # their cron lines, likewise, if the caller makes any

    def with_cluster_id(self, text: str) -> str:
        """For a step that works with the id, which only then is asked of the server."""
        if CLUSTER not in text:
            return text
        if (number := self.cluster_number) not in self.cluster_ids and not self.uploads.dry_run:
            self.cluster_ids[number] = self.server.reserve_cluster_id()
        return text.replace(CLUSTER, str(self.cluster_ids.get(number, number)))

    def awaits(self, path: str) -> bool:
        """Whether a file is missing that the jobs' parents may yet make. It is noted if so."""
        is_missing = self.uploads.follows_parents and not os.path.exists(path)
        return is_missing and not self.uploads.add(path, "")

    @property
    def warned_enough(self) -> bool:
        return len(self.warnings) >= MAX_WARNINGS

    def warn(self, place: Place, text: str, *, about: object = None) -> None:
        """Warn once about one thing, however many jobs and lines it touches."""
        if not self.warned_enough:
            self.warnings.setdefault(about or text, readable(f"{place}: {text}"))

    def spent_on(self, collection: Collected) -> Collected:
        """Account for a list or dict that is made once per job."""
        self.spend(_CHARACTERS_PER_ENTRY * len(collection))
        return collection

    def spend(self, characters: int) -> None:
        """Account for text before it is made, so that an oversized expansion ends at once."""
        self.characters += characters
        if self.characters > MAX_TOTAL_CHARACTERS:
            raise BadInput(
                f"the jobs expand to more than the limit of {MAX_TOTAL_CHARACTERS:,} characters. "
                "Submit them in parts, or move long text into an input file."
            )
