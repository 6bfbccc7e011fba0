"""Where a tunnel's two WebSockets meet, in the server's event loop.

A handshake is first run through Django as a plain GET, so it meets the same logins, rights and
errors as any request. A view that lets it in says so with `hand_over`.
"""

import asyncio
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.http import HttpRequest

from clustermgr.core import frames
from clustermgr.core.frames import Frame
from clustermgr.tunnels import entering
from clustermgr.tunnels.entering import Visit
from clustermgr.web import errors
from clustermgr.web.errors import Problem

ROUTES = ("/api/v1/tunnels/", "/agent/tunnels/")
MAX_PER_USER, MAX_PER_SERVER = 256, 4096
RECHECK_SECONDS = 3.0
CLOSE_SECONDS = 5.0
UVICORN_OPTIONS: dict[str, Any] = {
    "ws": "websockets-sansio",
    "ws_max_size": frames.MAX_FRAME_BYTES,
    "ws_per_message_deflate": False,
    "ws_ping_interval": frames.PING_SECONDS,
    "ws_ping_timeout": None,  # the answer may queue behind what a slow reader has yet to take
}
_ENVIRON_KEY = "clustermgr.tunnel"
NOT_UPGRADED = Problem(
    426,
    "This route takes a WebSocket. If a proxy is in front of the server, it must pass on the "
    "Upgrade and Connection headers.",
    frames.NOT_UPGRADED_FIELD,
)
_NOT_HERE = Problem(421, "No client waits for that call at this server.")
_NO_LONGER_ALLOWED = "Your token or login no longer lets you into this job."


class Answering(NamedTuple):
    """An agent that has come for a call."""

    node_id: int
    call_id: str


End = Visit | Answering


def hand_over(request: HttpRequest, end: End) -> None:
    request.META[_ENVIRON_KEY] = end


def handed_over(environ: dict[str, Any]) -> End | None:
    return environ.get(_ENVIRON_KEY)


class Socket(NamedTuple):
    """An ASGI WebSocket whose handshake has yet to be answered."""

    receive: Callable[[], Awaitable[Any]]
    send: Callable[[Any], Awaitable[None]]
    credentials: Hashable  # sockets with equal ones have equal rights to a job
    status_now: Callable[[], Awaitable[int]]  # that its handshake would be given again

    async def accept(self) -> None:
        await self.send({"type": "websocket.accept"})

    async def refuse(self, status: int, body: bytes) -> None:
        headers = [(b"content-type", b"application/json")]
        start = {"type": "websocket.http.response.start", "status": status, "headers": headers}
        with suppress(AssertionError):  # uvicorn is stopping, and has answered by itself
            await self.send(start)
            await self.send({"type": "websocket.http.response.body", "body": body})

    async def refuse_with(self, problem: Problem) -> None:
        await self.refuse(problem.status, problem.response().content)

    async def write(self, frame: bytes) -> None:
        await self.send({"type": "websocket.send", "bytes": frame})

    async def close(self, problem: frames.Problem | None = None) -> None:
        with suppress(OSError, RuntimeError):  # it has closed already, or does not read
            async with asyncio.timeout(CLOSE_SECONDS):
                if problem:
                    await self.write(frames.pack(Frame.PROBLEM, problem))
                await self.send({"type": "websocket.close"})


@dataclass
class _Waiting:
    node_id: int
    agent: asyncio.Future[Socket] = field(default_factory=asyncio.Future)
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Relay:
    def __init__(self, in_thread: Callable[..., Awaitable[Any]]) -> None:
        self._in_thread = in_thread
        self._waiting: dict[str, _Waiting] = {}
        self._open: Counter[int] = Counter()  # by user
        self._checks: dict[Hashable, tuple[float, asyncio.Future[int]]] = {}

    async def serve(self, end: End, socket: Socket) -> None:
        if isinstance(end, Answering):
            await self._serve_agent(end, socket)
        elif problem := self._too_many(end.user.pk):
            await socket.refuse_with(problem)
        else:
            self._open[end.user.pk] += 1
            try:
                await self._serve_client(end, socket)
            finally:
                self._open -= Counter([end.user.pk])

    def _too_many(self, user_id: int) -> Problem | None:
        if self._open[user_id] >= MAX_PER_USER:
            return Problem(429, f"You have {MAX_PER_USER} connections into jobs open. Close some.")
        if self._open.total() >= MAX_PER_SERVER:
            return Problem(503, f"It has {MAX_PER_SERVER:,} connections into jobs open.")
        return None

    async def _serve_agent(self, end: Answering, socket: Socket) -> None:
        waiting = self._waiting.get(end.call_id)
        if waiting is None or waiting.node_id != end.node_id or waiting.agent.done():
            await socket.refuse_with(_NOT_HERE)
            return
        waiting.agent.set_result(socket)
        await waiting.over.wait()  # the client's task does the work, and returning would close it

    async def _serve_client(self, visit: Visit, client: Socket) -> None:
        call_id, waiting = secrets.token_hex(16), _Waiting(visit.container.node_id)
        self._waiting[call_id] = waiting
        try:
            await self._in_thread(entering.call_node, call_id, visit)
            await client.accept()
            async with asyncio.timeout(entering.CALL_SECONDS):
                agent = await waiting.agent
        except errors.DATABASE_AWAY:
            await client.refuse_with(errors.UNAVAILABLE)
        except TimeoutError:
            late = (
                f"The agent of {visit.container.node} did not reach this server within "
                f"{entering.CALL_SECONDS} s. A proxy in between must pass WebSockets on."
            )
            await client.close(frames.Problem(late, passing=True))
        else:
            await self._join(call_id, visit, client, agent)
        finally:
            del self._waiting[call_id]
            waiting.over.set()

    async def _join(self, call_id: str, visit: Visit, client: Socket, agent: Socket) -> None:
        await agent.accept()
        watch = asyncio.create_task(self._until_disallowed(call_id, visit, client))
        tasks = [watch, *map(asyncio.create_task, (_copy(client, agent), _copy(agent, client)))]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            problem = frames.Problem(_NO_LONGER_ALLOWED) if watch.done() else None
        finally:
            for task in tasks:
                task.cancel()
        await asyncio.gather(agent.close(), client.close(problem))

    async def _until_disallowed(self, call_id: str, visit: Visit, client: Socket) -> None:
        with suppress(*errors.DATABASE_AWAY):  # it expires anyway
            await self._in_thread(entering.hang_up, call_id)
        while True:
            await asyncio.sleep(RECHECK_SECONDS)
            # Any other refusal, such as that the job has ended, lets its last output through.
            if await self._status_now(visit, client) in (401, 403):
                return

    async def _status_now(self, visit: Visit, client: Socket) -> int:
        """One check serves all the sockets that a browser has open through a forward."""
        key, now = (client.credentials, visit.job.pk), time.monotonic()
        if key not in self._checks or self._checks[key][0] < now:
            self._checks = {key: check for key, check in self._checks.items() if check[0] >= now}
            self._checks[key] = now + RECHECK_SECONDS, asyncio.ensure_future(client.status_now())
        return await asyncio.shield(self._checks[key][1])


async def _copy(source: Socket, sink: Socket) -> None:
    """Until either ends. Nothing is read while the sink is full, so memory stays constant."""
    with suppress(OSError, RuntimeError):
        while (message := await source.receive())["type"] == "websocket.receive":
            await sink.write(message.get("bytes") or b"")
