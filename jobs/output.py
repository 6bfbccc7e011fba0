"""Containers' stdout and stderr. The start and the end of each stream are kept."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from django.db.models import F
from django.db.models.functions import Length

from clustermgr.core.messages import OUTPUT_KEPT_BYTES, OutputPiece
from clustermgr.core.states import Stream
from clustermgr.web import topics
from jobs import sql
from jobs.lifecycle.ledger import Ledger
from jobs.lifecycle.reports import Live
from jobs.models import Application, Container, OutputChunk

CHUNK_BYTES = 64 * 1024


class Piece(NamedTuple):
    data: bytes
    offset: int  # later than the one asked for if the bytes between were not kept
    next_offset: int
    complete: bool  # the container has ended, and nothing follows this


def append(ledger: Ledger, live: Mapping[int, Live], pieces: Iterable[OutputPiece]) -> None:
    """Store what is new in these pieces. Repeats and overlaps change nothing."""
    pieces = sorted((p for p in pieces if p.container in live), key=lambda piece: piece.offset)
    if not pieces:
        return
    containers = Container.objects.filter(pk__in={piece.container for piece in pieces})
    sizes = {
        pk: {"stdout_bytes": stdout, "stderr_bytes": stderr}
        for pk, stdout, stderr in containers.values_list("pk", "stdout_bytes", "stderr_bytes")
    }
    chunks = []
    for piece in pieces:
        row, column = sizes[piece.container], f"{piece.stream}_bytes"
        end = piece.offset + len(piece.data)
        for offset in range(max(piece.offset, row[column]), end, CHUNK_BYTES):
            data = piece.data[offset - piece.offset :][:CHUNK_BYTES]
            chunks.append(
                OutputChunk(
                    container_id=piece.container, stream=piece.stream, offset=offset, data=data
                )
            )
        row[column] = max(row[column], end)
        ledger.announce(topics.output(live[piece.container].job_id))
    OutputChunk.objects.bulk_create(chunks)
    sql.update_rows(Container, sizes)
    for pk, row in sizes.items():
        for stream in Stream:
            _drop_middle(pk, stream, row[f"{stream}_bytes"])


def _drop_middle(container_id: int, stream: Stream, size: int) -> None:
    if size > 2 * OUTPUT_KEPT_BYTES:
        OutputChunk.objects.filter(
            container=container_id,
            stream=stream,
            offset__gte=OUTPUT_KEPT_BYTES,
            offset__lte=size - OUTPUT_KEPT_BYTES - CHUNK_BYTES,
        ).delete()


def read(container: Container, stream: str, offset: int = 0, limit: int = 2**20) -> Piece:
    """Up to `limit` unbroken bytes, from `offset` or the first kept byte after it."""
    size = container.stdout_bytes if stream == Stream.STDOUT else container.stderr_bytes
    if offset >= size:
        return Piece(b"", offset, offset, bool(container.ended_at))
    chunks = (
        container.output.alias(end=F("offset") + Length("data"))
        .filter(stream=stream, offset__gt=offset - CHUNK_BYTES, end__gt=offset)
        .order_by("offset")
    )
    first = chunks.values_list("offset", flat=True).first()
    start, data = max(offset, first or 0), bytearray()
    if first is not None:
        for at, chunk in chunks.filter(offset__lt=start + limit).values_list("offset", "data"):
            if at > start + len(data):
                break
            data += chunk[max(start - at, 0) :]
    del data[limit:]
    end = start + len(data)
    return Piece(bytes(data), start, end, bool(container.ended_at) and (end >= size or not data))


def all_kept(container: Container, stream: str) -> Iterator[bytes]:
    """A stream so far, with a line in place of what was not kept."""
    offset = 0
    while (piece := read(container, stream, offset)).data:
        if piece.offset > offset:
            yield f"\n[{piece.offset - offset:,} bytes were not kept]\n".encode()
        yield piece.data
        offset = piece.next_offset


def latest_container(job: Application, rank: int = 0) -> Container | None:
    """The container whose output counts as the job's. A standby has none yet."""
    placed = Container.objects.filter(attempt__application=job, rank=rank, standby=False)
    return placed.order_by("attempt__number").last()
