"""Long polls for a plain WSGI server, at the price of a thread each."""

import io
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any

from clustermgr.site import background
from clustermgr.web import limits, longpoll
from clustermgr.web.longpoll import hub


class BlockingServer:
    """The WSGI application."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler = handler

    def __call__(
        self, environ: dict[str, Any], start_response: Callable[..., Any]
    ) -> Iterable[bytes]:
        background.start()
        length = environ.get("CONTENT_LENGTH") or "0"
        if not length.isdecimal() or int(length) > limits.SMALL_BODY_BYTES:
            return self._handler(environ, start_response)  # too large to keep for a second run
        body = environ["wsgi.input"].read(int(length))
        started = time.monotonic()
        heads: list[tuple[Any, ...]] = []
        while True:
            last_notice = hub.last_notice
            fresh = {**environ, "wsgi.input": io.BytesIO(body)}
            response = self._handler(fresh, lambda *head: heads.append(head))
            wait = longpoll.asked_for(fresh, int(heads[-1][0][:3]))
            if wait:
                response.close()
            if not wait or not _notified(wait, last_notice, started + wait.seconds):
                start_response(*heads[-1])
                return response


def _notified(wait: longpoll.Wait, since: int, deadline: float) -> bool:
    woken = threading.Event()
    seconds = deadline - time.monotonic()
    with hub.watching(wait.topics, since, woken.set):
        return seconds > 0 and woken.wait(seconds)
