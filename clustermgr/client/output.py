"""Reading what the server has kept of one stream of a job."""

import base64
from collections.abc import Iterator
from typing import NamedTuple

from clustermgr.client.connection import Connection
from clustermgr.core.states import Stream

_FIRST_LOOK_BYTES = 64 * 1024


class Tail(NamedTuple):
    text: bytes
    attempt: int | None
    end: int  # the offset at which whatever comes next will start


class KeptOutput(NamedTuple):
    connection: Connection
    job: str
    stream: Stream = Stream.STDOUT
    attempt: int | None = None  # None: the latest
    rank: int = 0

    def chunks(self) -> Iterator[bytes]:
        path = f"applications/{self.job}/output/text/"
        query = {"stream": self.stream, "attempt": self.attempt, "rank": self.rank}
        with self.connection.stream("GET", path, query=query) as (_, chunks):
            yield from chunks

    def tail(self, lines: int) -> Tail:
        """The last lines, as `tail -n` counts them. Only about that much is read."""
        cluster, _, index = self.job.partition(".")
        wanted = {"cluster": cluster, "index": index, "attempt": self.attempt, "page_size": 1000}
        containers = self.connection.listing("containers/", **wanted)  # the newest first
        container = next(
            (c for c in containers if c["rank"] == self.rank and not c["standby"]), None
        )
        if container is None:
            return Tail(b"", self.attempt, 0)
        attempt, size = container["attempt"], container[f"{self.stream}_bytes"]
        length = _FIRST_LOOK_BYTES
        while True:
            start = max(size - length, 0)
            text, end = self._read(attempt, start, size)
            body = text.removesuffix(b"\n")
            if not start or body.count(b"\n") >= lines:
                kept = b"\n".join(body.rsplit(b"\n", lines)[-lines:]) + text[len(body) :]
                return Tail(kept if lines else b"", attempt, end)
            length *= 16

    def _read(self, attempt: int, offset: int, size: int) -> tuple[bytes, int]:
        text = bytearray()
        query = {"stream": self.stream, "attempt": attempt, "rank": self.rank}
        while offset < size:
            answer = self.connection.get(f"applications/{self.job}/output/", offset=offset, **query)
            [piece] = answer["pieces"]
            if not piece["data"]:
                break
            if piece["offset"] > offset:
                text += f"\n[{piece['offset'] - offset:,} bytes were not kept]\n".encode()
            text += base64.b64decode(piece["data"])
            offset = piece["next_offset"]
        return bytes(text), offset
