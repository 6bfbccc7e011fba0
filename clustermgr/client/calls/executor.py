import concurrent.futures
import os
import queue
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Any, ParamSpec, TypeVar

from clustermgr.client.calls.batches import Batch, Outcome
from clustermgr.client.calls.packing import Call, pack
from clustermgr.client.client import Client
from clustermgr.client.connection import Row
from clustermgr.client.files import current_folder
from clustermgr.client.interruptions import uninterrupted
from clustermgr.client.polling import warn
from clustermgr.client.running import keywords
from clustermgr.client.running.describing import describe
from clustermgr.client.running.sweeps import one_per_job
from clustermgr.client.watching import Subscription, watch_of
from clustermgr.core.errors import BadInput
from clustermgr.core.placeholders import literal

P = ParamSpec("P")
T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs functions as jobs. The options are those of `Client.run` that fit a call.

        with Executor(cpus=4, memory="8G") as pool:
            scores = list(pool.map(train, rates, seeds))

    Files in `send` are read when the executor is made.
    """

    def __init__(
        self,
        client: Client | None = None,
        *,
        python: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._folder = current_folder()
        described = keywords.for_describe(options, keywords.FOR_CALLS)
        # Only the nodes may have it, so it is not looked for here.
        self._base, files = describe(["env"], partial(warnings.warn, stacklevel=4), **described)
        self._base.command = [literal(os.fspath(python or sys.executable))]
        self._client = client or Client()
        files.upload(self._client.connection)
        self._watch = watch_of(self._client.connection)
        self._news: queue.SimpleQueue[tuple[Batch, Row | Exception | None]] = queue.SimpleQueue()
        self._lock = threading.Condition()  # guards the rest
        self._batches: dict[Batch, Subscription] = {}
        self._cancelled: dict[Batch, list[int]] = {}  # jobs that are yet to be removed
        self._is_collecting = self._is_shut = False
        self._notices: set[str] = set()

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        """Run one call as a job cluster of its own. Cancelling its future removes the job."""
        return self._start(fn, [[(args, kwargs)]], _settle_with_value)[0]

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Run the calls as one job cluster, `chunksize` to a job, and give the results in order.

        With `buffersize`, a job cluster has that many jobs, and the next waits until it is read.
        """
        if type(chunksize) is not int or chunksize < 1:
            raise BadInput(f"chunksize is a number of calls from 1 up, and not {chunksize!r}.")
        if buffersize is not None and (type(buffersize) is not int or buffersize < 1):
            raise BadInput(f"buffersize is a number of jobs from 1 up, and not {buffersize!r}.")
        deadline = None if timeout is None else time.monotonic() + timeout
        calls: Iterator[Call] = ((arguments, {}) for arguments in zip(*iterables, strict=False))
        chunks = iter(lambda: list(islice(calls, chunksize)), [])

        def start_more() -> list[Future[Outcome]]:
            return self._start(fn, one_per_job(islice(chunks, buffersize)), Future.set_result)

        return _in_order(start_more(), start_more if buffersize else list, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """With `cancel_futures`, running jobs are removed too."""
        with self._lock:
            self._is_shut = True
            pending = [future for batch in self._batches for future in batch.pending.values()]
        for future in reversed(pending) if cancel_futures else ():
            future.cancel()
        with self._lock:
            self._lock.wait_for(lambda: not (wait and self._is_collecting))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        """After Ctrl-C nobody will collect the results, so the jobs would run for nothing."""
        try:
            self.shutdown(cancel_futures=kind is KeyboardInterrupt)
        except KeyboardInterrupt:
            self.shutdown(cancel_futures=True)
            raise

    def _start(
        self,
        function: object,
        chunks: Sequence[Sequence[Call]],
        settle: Callable[[Future[Any], Outcome], None],
    ) -> list[Future[Any]]:
        if self._is_shut:
            raise RuntimeError("cannot schedule new futures after shutdown")
        if not callable(function):
            raise BadInput(f"Give a function to call, not {function!r}.")
        if not chunks:
            return []
        connection = self._client.connection
        submission = pack(connection, self._base, self._folder, function, chunks)
        with uninterrupted(warn):
            cluster = self._client.send(submission)
            batch = Batch(connection, cluster.id, self._folder, settle)
            futures: list[Future[Any]] = [Future() for _ in chunks]
            for index, future in enumerate(futures):
                batch.pending[index] = future
                future.add_done_callback(partial(self._on_done, batch, index))
            self._follow(batch)
        for text in set(cluster.notices) - self._notices:
            self._notices.add(text)
            warnings.warn(text, stacklevel=3 if settle is _settle_with_value else 4)
        return futures

    def _follow(self, batch: Batch) -> None:
        subscription = Subscription(batch.id, 0, lambda news: self._news.put((batch, news)))
        with self._lock:
            self._batches[batch] = subscription
            if not self._is_collecting:
                self._is_collecting = True
                # Not a daemon: as with the standard pools, a program waits for its calls at exit.
                threading.Thread(
                    target=self._collect, name="clustermgr calls", daemon=False
                ).start()
        self._watch.subscribe(subscription)

    def _on_done(self, batch: Batch, index: int, future: Future[Any]) -> None:
        with self._lock:
            del batch.pending[index]
            if future.cancelled():
                future.set_running_or_notify_cancel()  # which wakes `wait` and `as_completed`
                self._cancelled.setdefault(batch, []).append(index)
                self._news.put((batch, None))

    def _collect(self) -> None:
        """Futures are resolved, and their callbacks run, on this one thread."""
        while True:
            batch, news = self._news.get()
            with self._lock:
                cancelled = self._cancelled.pop(batch, [])
            batch.remove(cancelled)
            try:
                if isinstance(news, Exception):
                    raise news
                if news:
                    batch.take(news)
            except Exception as error:
                batch.fail(error)
            with self._lock:
                if not batch.pending and batch not in self._cancelled and batch in self._batches:
                    self._watch.unsubscribe(self._batches.pop(batch))
                if not self._batches:
                    self._is_collecting = False
                    self._lock.notify_all()
                    self._client.connection.close()
                    return


def _settle_with_value(future: Future[Any], outcome: Outcome) -> None:
    if outcome.error is None:
        future.set_result(outcome.values[0])
    else:
        future.set_exception(outcome.error)


def _in_order(
    futures: list[Future[Outcome]],
    start_more: Callable[[], list[Future[Outcome]]],
    deadline: float | None,
) -> Iterator[Any]:
    """As in the standard pools, whatever has not been asked for at the end is cancelled."""
    futures.reverse()
    try:
        while futures or (futures := start_more()[::-1]):
            values, error = futures[-1].result(deadline and deadline - time.monotonic())
            futures.pop()
            yield from values
            if error is not None:
                raise error
    finally:
        for future in futures:
            future.cancel()
