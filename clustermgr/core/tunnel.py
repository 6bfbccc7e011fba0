"""One end of a tunnel, for the client and the agent. Import it late: it brings in asyncio."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import Any

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from clustermgr.core import frames, http
from clustermgr.core.errors import BadInput, ClusterError, Forbidden, NotFound, Refused, Unreachable
from clustermgr.core.frames import Frame

OPEN_SECONDS = 30
_REFUSALS = {400: BadInput, 401: Forbidden, 403: Forbidden, 404: NotFound}
_KINDS = {kind.value: kind for kind in Frame}


class Elsewhere(Unreachable):
    """The client of this call is not waiting at the server that answered."""


class Tunnel:
    """Sending waits while the other end does not read. A cut raises Unreachable."""

    def __init__(self, socket: ClientConnection, url: str) -> None:
        self._socket, self._url = socket, url

    async def send(self, kind: Frame, data: bytes | msgspec.Struct = b"") -> None:
        await self.send_packed(frames.pack(kind, data))

    async def send_packed(self, frame: bytes) -> None:
        try:
            await self._socket.send(frame)
        except ConnectionClosed:
            raise self._cut() from None

    async def receive(self) -> tuple[Frame, bytes]:
        """The next frame of a kind that this version knows. A PROBLEM is raised."""
        while True:
            frame = await self.receive_packed()
            kind = _KINDS.get(frame[0]) if frame else None
            if kind is Frame.PROBLEM:
                problem = msgspec.json.decode(frame[1:], type=frames.Problem)
                raise (Unreachable if problem.passing else Refused)(problem.message)
            if kind is not None:
                return kind, frame[1:]

    async def receive_packed(self) -> bytes:
        try:
            return await self._socket.recv(decode=False)
        except ConnectionClosed:
            raise self._cut() from None

    def _cut(self) -> Unreachable:
        return Unreachable(f"The connection through {self._url} was cut.")


@asynccontextmanager
async def dial(
    url: str, path: str, *, token: str | None, pin: str | None, silence_seconds: float | None = None
) -> AsyncIterator[Tunnel]:
    """With `silence_seconds`, a link that dies unannounced is noticed. Leave it out for bulk data:
    the answer to a ping would queue behind what the other end has yet to read."""

    class Pinned(ClientConnection):
        async def handshake(self, *arguments: Any, **options: Any) -> None:
            http.check_pin(url, pin, self.transport.get_extra_info("ssl_object"))
            await super().handshake(*arguments, **options)

    tls = {"ssl": http.tls_context(pinned=bool(pin))} if url.startswith("https:") else {}
    try:
        socket = await _Unredirected(
            f"ws{url.rstrip('/').removeprefix('http')}{path}",
            additional_headers={"Authorization": f"Bearer {token}"} if token else None,
            create_connection=Pinned,
            compression=None,
            proxy=None,  # as for every other request
            max_size=frames.MAX_FRAME_BYTES,
            max_queue=2,
            open_timeout=OPEN_SECONDS,
            close_timeout=2,
            ping_interval=silence_seconds and silence_seconds / 2,
            ping_timeout=silence_seconds and silence_seconds / 2,
            **tls,  # type: ignore[arg-type]
        )
    except InvalidStatus as error:
        raise _refusal(url, error.response.status_code, bytes(error.response.body)) from None
    except ssl.SSLCertVerificationError as error:
        raise http.untrusted(url, error) from error
    except (OSError, WebSocketException) as error:
        raise http.no_answer(url, error) from error
    async with socket:
        yield Tunnel(socket, url)


class _Unredirected(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """The token is for this server alone."""
        return exc


def _refusal(url: str, status: int, body: bytes) -> ClusterError:
    message = http.message_in(body)
    if status == HTTPStatus.MISDIRECTED_REQUEST:
        return Elsewhere(message or "")
    if message is None or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        return Unreachable(f"The server at {url} answered {status}. {message or ''}".strip())
    return _REFUSALS.get(status, Refused)(message)
