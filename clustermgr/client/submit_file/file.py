"""A whole submit file, with what the command line adds to it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from clustermgr.client import text_files
from clustermgr.client.submit_file.context import COMMAND_LINE, Place, at
from clustermgr.client.submit_file.items import Queue
from clustermgr.client.submit_file.macros import Table
from clustermgr.client.submit_file.reader import ABOUT_DAGS, Reader, typed
from clustermgr.core.errors import BadInput

_QUEUE = re.compile(r"\s*queue((?:\s.*)?)$", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class SubmitFile:
    name: str
    text: str

    @classmethod
    def load(cls, path: str) -> "SubmitFile":
        if path.lower().endswith(".dag"):
            raise BadInput(f"{path} is a DAGMan file. {ABOUT_DAGS}")
        return cls("standard input" if path == "-" else path, text_files.read_text(path))

    def queues(
        self, table: Table, *, appended: Sequence[str] = (), statement: str | None = None
    ) -> Iterator[Queue]:
        """Read the file into the table. `statement` is the queue statement for a file with none.

        As with condor_submit, an appended line may be that statement.
        """
        if statement is None and (found := next(filter(None, map(_QUEUE.match, appended)), None)):
            appended, statement = [line for line in appended if line != found.string], found[1]
        reader, queued = Reader(table, appended), False
        for queue in reader.read(self.text, self.name):
            if statement is not None:
                with at(queue.place):
                    raise BadInput("the file has a queue statement, so another cannot be given.")
            queued = True
            yield queue
        if statement is not None:
            yield from reader.read(typed(f"queue {statement}"), COMMAND_LINE)
        elif not queued:
            with at(Place(self.name)):
                raise BadInput("there is no queue statement, so no job. End the file with queue.")
        for name in reader.unqueued:
            macro = table[name]
            text = f"{macro.name} is set after the last queue statement, so it has no effect."
            table.context.warn(macro.place, text, about=name)
