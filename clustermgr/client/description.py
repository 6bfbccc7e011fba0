"""A description of jobs in the keys of a submit file, built in Python or read from a file."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from clustermgr.client.files import Uploads, current_folder
from clustermgr.client.handlers import HandlerList
from clustermgr.client.submit_file import keys, quoting
from clustermgr.client.submit_file.context import Context, Place, at
from clustermgr.client.submit_file.expansion import Expansion, expand
from clustermgr.client.submit_file.file import SubmitFile
from clustermgr.client.submit_file.items import Queue, check_size, checked_names
from clustermgr.client.submit_file.macros import Table
from clustermgr.client.submit_file.reader import NAME
from clustermgr.client.submit_file.server import Server
from clustermgr.core.errors import BadInput

if TYPE_CHECKING:
    from clustermgr.client.connection import Connection
    from clustermgr.client.job import Event  # noqa: F401

_PLACE = Place("JobDescription")
_DATA = _PLACE._replace(is_data=True)
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_TAKE_LISTS = ("arguments", "transfer_input_files", "transfer_output_files")
_TAKE_MAPPINGS = ("environment", "transfer_output_remaps")


class JobDescription(HandlerList["Event"]):
    """Keys and macros are those of submit files, and paths start at the current directory.

        JobDescription(executable="train.py", arguments=["--seed", "$(Process)"]).queue(10)

    Each entry of a list stays one argument or file name, whatever it holds. In lists,
    dicts and items, a `$(word)` that is no macro stays as it is. With no `queue`, a description
    is one job.
    """

    def __init__(self, settings: Mapping[str, object] | None = None, /, **more: object) -> None:
        super().__init__()
        self._file: SubmitFile | None = None
        self._steps: list[tuple[str, str] | Queue] = []
        self.set(settings, **more)

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], /, **macros: object) -> Self:
        """Read a submit file. `macros` are set before it, as NAME=VALUE is on the command line."""
        description = cls(macros)
        description._file = SubmitFile.load(os.fspath(path))
        return description

    def set(self, settings: Mapping[str, object] | None = None, /, **more: object) -> Self:
        """Set keys for the jobs queued from here on. Pass names such as "+MaxRuntime" in a dict."""
        self._check_open()
        for name, value in {**(settings or {}), **more}.items():
            if not (isinstance(name, str) and re.fullmatch(NAME, name)):
                raise BadInput(f"{name!r} cannot name a key. Use letters, digits and _.")
            with at(_PLACE, name):
                self._steps.append((name, _value(keys.KEY_OF.get(name.lower(), ""), value)))
        return self

    def queue(self, count: int = 1, items: Iterable[object] | None = None) -> Self:
        """Add `count` jobs, or that many for each item.

        An item is $(Item) in the jobs' keys; one that is a dict sets a macro for each of its keys.
        """
        self._check_open()
        with at(_PLACE, "queue"):
            if type(count) is not int or count < 0:
                raise BadInput(f"{count!r} is not a number of jobs. Pass a list as items=[...].")
            queue = Queue(_PLACE, count) if items is None else _queue_of(count, items)
            check_size(queue.size)
        self._steps.append(queue)
        return self

    def expand(self, connection: "Connection | None" = None) -> Expansion:
        """Work out the jobs and hash their inputs. `Client.submit` calls this."""
        source = self._file.name if self._file else _PLACE.source
        context = Context(
            current_folder(), os.environ, Uploads(), source, server=Server(connection)
        )
        table = Table(context)
        return expand(table, self._queues(table), one_cluster=True)

    def _queues(self, table: Table) -> Iterator[Queue]:
        for step in self._steps:
            if isinstance(step, Queue):
                yield step
            else:
                with at(_PLACE, step[0]):
                    table.assign(*step, _DATA if quoting.BREAK in step[1] else _PLACE)
        if self._file:
            yield from self._file.queues(table)
        elif not any(isinstance(step, Queue) for step in self._steps):
            yield Queue(_PLACE)
        elif not isinstance(self._steps[-1], Queue):
            text = f"{self._steps[-1][0]} is set after the last queue(), so it has no effect."
            table.context.warn(_PLACE, text, about=self._steps[-1][0].lower())

    def _check_open(self) -> None:
        if self._file:
            raise BadInput(
                f"This description is the file {self._file.name}, and cannot be added to. "
                "Pass macros to from_file instead."
            )


def _text(value: object) -> str:
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if isinstance(value, bytes | Mapping | list | tuple | set):
        raise BadInput(f"give text, a number or a path, not a {type(value).__name__}.")
    text = "" if value is None else str(value)
    if _NOT_TEXT.search(text):
        raise BadInput(f"{text[:80]!a} is not valid text.")
    return text


def _value(key: str, value: object) -> str:
    if key in _TAKE_LISTS and isinstance(value, list | tuple):
        return quoting.presplit(map(_text, value))
    if key in _TAKE_MAPPINGS and isinstance(value, Mapping):
        if any("=" in _text(name) for name in value):
            raise BadInput("a name cannot hold =.")
        return quoting.presplit(f"{_text(name)}={_text(own)}" for name, own in value.items())
    return _text(value).strip()


def _queue_of(count: int, items: Iterable[object]) -> Queue:
    if isinstance(items, str | Mapping):
        raise BadInput(f"items must be a list, not a {type(items).__name__}.")
    rows: list[Mapping[Any, object]] = [
        item if isinstance(item, Mapping) else {"Item": item} for item in items
    ]
    names = list(dict.fromkeys(name for row in rows for name in row))
    checked_names([str(name) for name in names])
    columns: dict[str, Sequence[str]] = {
        name: [_text(row.get(name)) for row in rows] for name in names
    }
    return Queue(_DATA, count, columns, range(len(rows)))
