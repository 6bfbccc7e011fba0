from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from clustermgr.client.connection import PREFIX, Connection, segment
from clustermgr.core.errors import NotFound, Refused
from clustermgr.core.frames import NOT_UPGRADED_FIELD, Frame, Open, Purpose, Ready
from clustermgr.core.tunnel import Tunnel, dial

# A laptop that wakes on another network gets no word that its old connection has died.
TERMINAL_SILENCE_SECONDS = 30


class Place(NamedTuple):
    """A container, as people name it."""

    connection: Connection
    job: str
    rank: int = 0

    @asynccontextmanager
    async def opened(
        self, purpose: Purpose, request: Open, port: int | None = None
    ) -> AsyncIterator[tuple[Tunnel, Ready]]:
        connection, query = self.connection, self._query(purpose, port)
        path = f"{PREFIX}{quote(self._path)}?{urlencode(query)}"
        silence = TERMINAL_SILENCE_SECONDS if purpose is Purpose.ATTACH else None
        try:
            async with dial(
                connection.url,
                path,
                token=connection.token,
                pin=connection.pin,
                silence_seconds=silence,
            ) as tunnel:
                await tunnel.send(Frame.OPEN, request)
                kind, data = await tunnel.receive()
                if kind is not Frame.READY:
                    raise Refused(f"The node of job {self.job} did not answer as an agent does.")
                yield tunnel, msgspec.json.decode(data, type=Ready)
        except NotFound:
            connection.require_current("Going into a job")
            raise

    def check(self, purpose: Purpose, port: int | None = None) -> None:
        """Raise what opening it would, without opening it."""
        try:
            self.connection.get(self._path, **self._query(purpose, port))
        except Refused as error:
            if error.field != NOT_UPGRADED_FIELD:
                raise

    @property
    def _path(self) -> str:
        return f"tunnels/{segment(self.job)}/open/"

    def _query(self, purpose: Purpose, port: int | None) -> dict[str, object]:
        return {"purpose": purpose.value, "rank": self.rank} | ({"port": port} if port else {})
