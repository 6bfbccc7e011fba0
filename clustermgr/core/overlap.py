"""Requests that overlap, so that neither end of a transfer idles while the other works."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import chain, islice
from queue import SimpleQueue
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS = 2


def overlapped(
    function: Callable[[Item], Result], items: Iterable[Item], close: Callable[[], None]
) -> Iterator[Result]:
    """Like `map`, with the next calls under way. Each thread ends by calling `close`.

    ThreadPoolExecutor would read all items at once, and a stalled call would hold up Ctrl-C.
    """
    rest = iter(items)
    if len(first := list(islice(rest, 2))) < 2:
        yield from map(function, first)
        return
    calls: SimpleQueue[tuple[Item, Future[Result]] | None] = SimpleQueue()

    def work() -> None:
        for item, future in iter(calls.get, None):
            try:
                future.set_result(function(item))
            except BaseException as error:
                future.set_exception(error)
        close()

    under_way: deque[Future[Result]] = deque()
    try:
        for _ in range(THREADS):
            threading.Thread(target=work, daemon=True).start()
        for item in chain(first, rest):
            under_way.append(Future())
            calls.put((item, under_way[-1]))
            if len(under_way) > THREADS:
                yield under_way.popleft().result()
        yield from (future.result() for future in under_way)
    finally:
        for _ in range(THREADS):
            calls.put(None)
