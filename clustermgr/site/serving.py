"""Serves Django's WSGI handler from an event loop, giving it a thread only while it works.

Django's own ASGI handler keeps a thread, and often a connection, for every open request.
Here uploads, long polls and slow readers wait in the loop, where they cost a few kilobytes.
"""

import asyncio
import gc
import io
import random
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any, NamedTuple, TypeVar, cast
from urllib.parse import quote_from_bytes

from a2wsgi.asgi_typing import HTTPScope, Receive, Scope, Send
from a2wsgi.wsgi import build_environ
from django import db
from django.http import HttpResponse, StreamingHttpResponse

from clustermgr.site import background, bodies
from clustermgr.tunnels import relay
from clustermgr.web import errors, longpoll, queries
from clustermgr.web.longpoll import hub

T = TypeVar("T")

_PRINTABLE = bytes(range(33, 127))
_CREDENTIALS = (b"authorization", b"cookie")
_STREAM_BYTES = 256 * 1024
_REQUESTS_PER_CONNECTION = 50  # on average, where servers share a socket
_USUAL_THRESHOLDS = gc.get_threshold()


class Answer(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    content: bytes = b""
    stream: StreamingHttpResponse | None = None
    wait: longpoll.Wait | None = None
    last_notice: int = 0  # before the view ran
    tunnel_end: relay.End | None = None


class Server:
    """The ASGI application."""

    def __init__(self, handler: Callable[..., Any], *, threads: int) -> None:
        self.shares_socket = False
        self._handler = handler
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix="request")
        # Agents queue apart: a flood of theirs stalls no page, and a flood of others loses no node.
        self._agent_threads = ThreadPoolExecutor(
            max(threads // 2, 1), thread_name_prefix="agent", initializer=queries.prefer_indexes
        )
        self._parked: set[asyncio.Future[bool]] = set()
        self._stopping = False
        self._relay = relay.Relay(partial(self._in_thread, _outside_a_request))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        background.start()
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "websocket":
            await self._serve_websocket(scope, receive, send)
        elif scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
            await receive()
            await send({"type": "lifespan.shutdown.complete"})

    def stop_waiting(self) -> None:
        """End every long poll as if it had timed out, so that the process can stop at once."""
        self._stopping = True
        background.port_closed.set()
        for woken in self._parked:
            _settle(woken, False)

    async def _serve(self, scope: HTTPScope, receive: Receive, send: Send) -> None:
        try:
            body, length = await bodies.read(scope, receive, self._in_thread)
        except bodies.Unread as unread:
            if unread.problem:
                refusal = unread.problem.response()
                await _send(Answer(refusal.status_code, [*refusal.items()], refusal.content), send)
            return
        threads = self._agent_threads if scope["path"] == "/agent/sync" else self._threads
        loop = asyncio.get_running_loop()
        with body:
            view = partial(self._run_view, scope, body, length, {})
            answer = await self._answer(partial(loop.run_in_executor, threads, view), receive)
        if self.shares_socket and not random.randrange(_REQUESTS_PER_CONNECTION):
            # Or those who left a server while it restarted would stay with the others for good.
            answer.headers.append(("Connection", "close"))
        if answer.stream is None:
            await _send(answer, send)
        else:
            await self._stream(answer, answer.stream, receive, send)

    async def _serve_websocket(self, scope: Any, receive: Receive, send: Send) -> None:
        await receive()  # only that it has connected
        scheme = scope["scheme"].replace("ws", "http")
        as_get = {**scope, "type": "http", "method": "GET", "scheme": scheme}

        def run_view() -> Awaitable[Answer]:
            return self._in_thread(self._run_view, as_get, io.BytesIO(), 0, {})

        async def status_now() -> int:
            return (await run_view()).status

        credentials = tuple(pair for pair in scope["headers"] if pair[0] in _CREDENTIALS)
        socket = relay.Socket(receive, send, credentials, status_now)
        if not scope["path"].startswith(relay.ROUTES):
            await socket.refuse_with(errors.Problem(404, "This route takes no WebSocket."))
        elif end := (answer := await run_view()).tunnel_end:
            await self._relay.serve(end, socket)
        else:
            await socket.refuse(answer.status, answer.content)

    async def _answer(self, run_view: Callable[[], Awaitable[Answer]], receive: Receive) -> Answer:
        answer = await run_view()
        if answer.wait is None:
            return answer
        deadline = asyncio.get_running_loop().time() + answer.wait.seconds
        gone = asyncio.ensure_future(receive())  # after the body, only a disconnect can come
        reruns = 0
        try:
            while answer.wait and await self._park(answer.wait, answer.last_notice, deadline, gone):
                await asyncio.sleep(longpoll.pause_before(reruns))
                answer = await run_view()
                reruns += 1
        finally:
            gone.cancel()
        return answer

    async def _park(
        self, wait: longpoll.Wait, since: int, deadline: float, gone: asyncio.Future[Any]
    ) -> bool:
        """Return whether one of the topics was notified while the caller still waited."""
        loop = asyncio.get_running_loop()
        if self._stopping or gone.done() or loop.time() >= deadline:
            return False
        woken: asyncio.Future[bool] = loop.create_future()
        self._parked.add(woken)
        _space_out_full_collections(len(self._parked))
        try:
            wake = partial(loop.call_soon_threadsafe, _settle, woken, True)
            with hub.watching(wait.topics, since, wake):
                await asyncio.wait(
                    [woken, gone],
                    timeout=deadline - loop.time(),
                    return_when=asyncio.FIRST_COMPLETED,
                )
        finally:
            self._parked.remove(woken)
        return woken.done() and woken.result() and not gone.done()

    def _run_view(
        self, scope: HTTPScope, body: IO[bytes], length: int, notes: dict[str, Any]
    ) -> Answer:
        body.seek(0)
        query = quote_from_bytes(scope["query_string"], _PRINTABLE).encode()
        environ: Any = build_environ({**scope, "query_string": query}, cast(Any, body))
        environ["CONTENT_LENGTH"] = str(length)  # a chunked request declares none
        longpoll.carry_over(environ, notes)
        headers: list[tuple[str, str]] = []
        last_notice = hub.last_notice
        response: HttpResponse | StreamingHttpResponse = self._handler(
            environ, lambda status, given: headers.extend(given)
        )
        status = response.status_code
        if isinstance(response, StreamingHttpResponse) and scope["method"] != "HEAD":
            db.close_old_connections()
            return Answer(status, headers, stream=response)
        response.close()
        content = response.content if isinstance(response, HttpResponse) else b""
        vars(response).clear()  # DRF's refers to itself, so its data would outstay the request
        wait = longpoll.asked_for(environ, status)
        return Answer(status, headers, content, None, wait, last_notice, relay.handed_over(environ))

    async def _stream(
        self, answer: Answer, stream: StreamingHttpResponse, receive: Receive, send: Send
    ) -> None:
        """Each piece may be made in another thread, so a stream cannot keep a database cursor."""
        gone = asyncio.ensure_future(receive())
        pieces = iter(stream)
        try:
            await _start(answer, send)
            while not gone.done() and (piece := await self._in_thread(_next_piece, pieces)):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body", "body": b""})
        finally:
            gone.cancel()
            await self._in_thread(stream.close)

    def _in_thread(self, function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._threads, function, *args)


def _settle(future: asyncio.Future[bool], result: bool) -> None:
    if not future.done():
        future.set_result(result)


def _space_out_full_collections(parked: int) -> None:
    """Each one walks every parked request: with 10,000, a pause of most of a second."""
    young, middle, full = _USUAL_THRESHOLDS
    gc.set_threshold(young, middle, full + parked // 20)


def _outside_a_request(function: Callable[..., T], *args: Any) -> T:
    try:
        return function(*args)
    finally:
        db.close_old_connections()


def _next_piece(pieces: Iterator[bytes]) -> bytes:
    gathered = bytearray()
    try:
        for piece in pieces:
            gathered += piece
            if len(gathered) >= _STREAM_BYTES:
                break
    finally:
        db.close_old_connections()
    return bytes(gathered)


async def _start(answer: Answer, send: Send) -> None:
    headers = [
        (name.encode("latin-1"), value.strip().encode("latin-1")) for name, value in answer.headers
    ]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})


async def _send(answer: Answer, send: Send) -> None:
    await _start(answer, send)
    await send({"type": "http.response.body", "body": answer.content})
