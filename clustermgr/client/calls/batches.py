"""One job cluster of calls: from its events to its futures' results."""

import hashlib
import pickle
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from clustermgr.client.calls import worker
from clustermgr.client.connection import Connection, Row, retry_while_away
from clustermgr.client.control import act
from clustermgr.client.follower import results
from clustermgr.client.polling import ENDED, status_after, warn
from clustermgr.core.errors import ClusterError, JobFailed
from clustermgr.core.ids import JobRange, job_id, runs
from clustermgr.core.states import Ending, Status

REMOVAL_SECONDS = 60


class RemoteTraceback(Exception):
    """The cause of an exception that was raised on a node, as in the standard process pool."""


class Outcome(NamedTuple):
    """What a job's calls returned, up to the one that raised."""

    values: list[Any]
    error: BaseException | None = None


class Batch:
    """`settle` gives a future its job's outcome."""

    def __init__(
        self,
        connection: Connection,
        cluster_id: int,
        folder: str,
        settle: Callable[[Future[Any], Outcome], None],
    ) -> None:
        self._connection, self._folder, self._settle = connection, folder, settle
        self.id = cluster_id
        self.pending: dict[int, Future[Any]] = {}
        self._last_result = 0
        self._files: defaultdict[int, list[results.Result]] = defaultdict(list)
        self._has_told_of_hold = False

    def take(self, page: Row) -> None:
        ends = [event for event in page["results"] if status_after(event) in ENDED]
        if any(event["detail"].get("ending") for event in ends):
            retry_while_away(self._list_files)
        for event in ends:
            for index in range(event["first"], event["last"] + 1):
                files = self._files.pop(index, [])
                if index in self.pending:
                    self._resolve(index, self._outcome(index, event, files))
        if page["counts"][Status.HELD] and not self._has_told_of_hold:
            self._has_told_of_hold = True
            warn(f"Calls are held, and their futures wait. `clustermgr why {self.id}` says why.")

    def fail(self, error: Exception) -> None:
        for index in list(self.pending):
            self._resolve(index, Outcome([], error))

    def remove(self, indexes: list[int]) -> None:
        ranges = [JobRange(self.id, *run) for run in runs(sorted(indexes))]
        for start in range(0, len(ranges), 1000):
            some, until = ranges[start : start + 1000], time.monotonic() + REMOVAL_SECONDS
            try:
                retry_while_away(
                    partial(act, self._connection, "remove", some, reason="cancelled"), until=until
                )
            except ClusterError as error:
                warn(f"Cancelled calls may still run. {error} `clustermgr rm {self.id}` ends them.")
                return

    def _resolve(self, index: int, outcome: Outcome) -> None:
        if future := self.pending.get(index):
            with suppress(InvalidStateError):  # it has just been cancelled
                self._settle(future, outcome)

    def _list_files(self) -> None:
        for result in results.listing(self._connection, self.id, self._last_result):
            self._files[result["index"]].append(result)
            self._last_result = result["id"]

    def _outcome(self, index: int, event: Row, files: list[results.Result]) -> Outcome:
        job, detail, content = job_id(self.id, index), event["detail"], None
        try:
            for file in (each for each in files if each["attempt"] == detail.get("attempt")):
                if file["path"] == worker.RESULT:
                    content = retry_while_away(partial(self._read, file))
                else:  # the call wrote it in a scratch folder
                    target = results.inside(self._folder, file["path"])
                    retry_while_away(partial(results.download, self._connection, file, target))
        except results.Undeliverable as error:
            return Outcome([], JobFailed(results.problem(self.id, file, error)))
        except ClusterError as error:
            return Outcome([], error)
        if content and detail.get("ending") == Ending.EXITED and not detail.get("signal"):
            return _unpacked(content, job)
        cause = detail.get("reason") or "It ended."
        if detail.get("ending") == Ending.EXITED:
            cause += f" The call did not return: see `clustermgr logs --stderr {job}`."
        elif detail.get("ending") == Ending.CANNOT_START:
            cause += " If the nodes have Python elsewhere, give its path as python=."
        return Outcome([], JobFailed(f"Job {job}: {cause}"))

    def _read(self, file: results.Result) -> bytes:
        content = b"".join(results.content_of(self._connection, file))
        if hashlib.sha256(content).hexdigest() != file["digest"]:
            raise results.Undeliverable("the server's copy is damaged")
        return content


def _unpacked(content: bytes, job: str) -> Outcome:
    """Only ever the result of a job that this very process submitted."""
    kind, body = content[:1], memoryview(content)[1:]
    if kind == worker.FAILED:
        return Outcome([], JobFailed(f"Job {job}: {bytes(body).decode()}"))
    try:
        if kind == worker.RETURNED:
            return Outcome(pickle.loads(body))
        pickled_values, pickled_error, text = pickle.loads(body)
        values = pickle.loads(pickled_values) if pickled_values else []
    except Exception as cause:
        failure = JobFailed(f"Job {job}: its result cannot be rebuilt here ({cause!r}).")
        failure.__cause__ = cause
        return Outcome([], failure)
    try:
        error = pickle.loads(pickled_error)
    except Exception:
        error = JobFailed(
            f"Job {job} raised an exception that cannot travel: {text.splitlines()[-1]}"
        )
    error.__cause__ = RemoteTraceback(f'in job {job}\n"""\n{text}"""')
    return Outcome(values, error)
