import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from clustermgr.client import follower, submitting
from clustermgr.client.cluster import JobCluster
from clustermgr.client.connection import Connection, segment
from clustermgr.client.handlers import Callback, Handler, HandlerList
from clustermgr.client.interruptions import uninterrupted
from clustermgr.client.job import Event, Job
from clustermgr.client.polling import warn
from clustermgr.core.errors import BadInput
from clustermgr.core.specs import Submission

if TYPE_CHECKING:
    from clustermgr.client.description import JobDescription


class Client:
    """A cluster, as one user sees it. Threads may share one.

    The address and token default to CLUSTERMGR_URL and CLUSTERMGR_TOKEN, then to client.toml.
    """

    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self.connection = Connection.configured(url, token)

    def __repr__(self) -> str:
        return f"<Client of {self.connection.url}>"

    def submit(
        self,
        description: "JobDescription",
        *,
        on_success: Callback[Event] | None = None,
        on_failure: Callback[Event] | None = None,
        on_event: Callback[Event] | None = None,
    ) -> JobCluster:
        """Submit a job cluster. These handlers are called after the description's own."""
        if not isinstance(description, HandlerList):
            raise BadInput("Submit a JobDescription. JobDescription.from_file(path) reads a file.")
        given = _handlers(on_success, on_failure, on_event)
        expansion = description.expand(self.connection)
        if not expansion.submissions:
            raise BadInput(" ".join(["The description queues no jobs.", *expansion.warnings]))
        for text in expansion.warnings:
            warnings.warn(text, stacklevel=2)
        expansion.prepare(self.connection)
        return self._send(expansion.submissions[0], [*description.handlers, *given])

    def run(
        self,
        command: Sequence[object],
        *,
        on_success: Callback[Event] | None = None,
        on_failure: Callback[Event] | None = None,
        on_event: Callback[Event] | None = None,
        **options: Any,
    ) -> JobCluster:
        """Run a command as `clustermgr run` does, with its options as keywords.

        run(["python", "train.py", "{lr}"], memory="8G", each={"lr": [0.1, 0.01]})
        """
        from clustermgr.client.running import describing, keywords

        if isinstance(command, str | bytes) or not isinstance(command, Sequence) or not command:
            raise BadInput('Give the command as a list of words, such as ["sh", "-c", "a | b"].')
        handlers, told = _handlers(on_success, on_failure, on_event), list[str]()
        described = keywords.for_describe(options, keywords.FOR_COMMANDS)
        submission, files = describing.describe(
            [*map(keywords.text, command)], told.append, **described
        )
        for text in told:
            warnings.warn(text, stacklevel=2)
        files.upload(self.connection)
        return self._send(submission, handlers)

    def cluster(self, id: int | str) -> JobCluster:
        """Attach to a job cluster that was submitted earlier, from anywhere."""
        if not (str(id).isascii() and str(id).isdigit()):
            raise BadInput(f'"{id}" is not the id of a job cluster, such as 12.')
        return JobCluster(self.connection, self.connection.get(f"job-clusters/{id}/"))

    def job(self, id: str) -> Job:
        """Attach to one job, named as "12.3" or by its YARN id."""
        if not isinstance(id, str):
            raise BadInput(f'Name a job in quotes, such as "12.10", and not as the number {id}.')
        row = self.connection.get(f"applications/{segment(id)}/")
        return self.cluster(row["cluster"])[row["index"]]

    def send(self, submission: Submission, handlers: Sequence[Handler] = ()) -> JobCluster:
        """Internal: store a submission whose inputs are already uploaded."""
        row = submitting.store(self.connection, submission)
        follower.follow(self.connection, row, submission)
        return JobCluster(self.connection, row, handlers)

    def _send(self, submission: Submission, handlers: Sequence[Handler]) -> JobCluster:
        with uninterrupted(warn) as signals:
            cluster = self.send(submission, handlers)
            if signals:
                warn(f"Job cluster {cluster.id} was submitted, and carries on.")
        for text in cluster.notices:
            warnings.warn(text, stacklevel=3)
        return cluster


def _handlers(
    on_success: Callback[Event] | None,
    on_failure: Callback[Event] | None,
    on_event: Callback[Event] | None,
) -> list[Handler]:
    given = HandlerList[Event]()
    if on_success is not None:
        given.on_success(on_success)
    if on_failure is not None:
        given.on_failure(on_failure)
    if on_event is not None:
        given.on_event(on_event)
    return given.handlers
