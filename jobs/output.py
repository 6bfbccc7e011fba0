"""Containers' stdout and stderr. The start and the end of each stream are kept."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from django.db.models import F, Sum
from django.db.models.functions import Length

from clustermgr.core.messages import OUTPUT_KEPT_BYTES, OutputPiece
from clustermgr.core.states import Stream
from clustermgr.quotas import room
from clustermgr.quotas.use import Tally, kept_by
from clustermgr.web import topics
from jobs import sql
from jobs.models import Application, Container, OutputChunk
from nodes.models import Node

CHUNK_BYTES = 64 * 1024
CUT = b"\n[clustermgr keeps no more of this output. "

# Only the containers' rows are locked, so output flows whatever is being done to their jobs.
_LOCK_LIVE = f"""
SELECT c.id, j.id, (SELECT owner_id FROM jobs_jobcluster WHERE id = j.cluster_id),
       c.stdout_bytes, c.stderr_bytes
FROM {sql.CONTAINERS_WITH_JOBS}
WHERE c.id = ANY(%(ids)s::bigint[]) AND c.ending = '' AND c.node_id + 0 = %(node)s
ORDER BY c.id FOR NO KEY UPDATE OF c
"""


class Piece(NamedTuple):
    data: bytes
    offset: int  # later than the one asked for if the bytes between were not kept
    next_offset: int
    complete: bool  # the container has ended, and nothing follows this


def append(node: Node, pieces: Iterable[OutputPiece], tally: Tally) -> set[str]:
    """Store what is new of a node's live containers, and return the topics to notify.

    Repeats and overlaps change nothing. Where there is no room, a stream ends with a marker.
    """
    pieces = sorted(pieces, key=lambda piece: piece.offset)
    if not pieces:
        return set()
    ids = sql.as_array({piece.container for piece in pieces})
    rows = sql.run(_LOCK_LIVE, ids=ids, node=node.pk)
    jobs = {pk: (job_id, owner_id) for pk, job_id, owner_id, *_ in rows}
    sizes = {pk: {"stdout_bytes": out, "stderr_bytes": err} for pk, *_, out, err in rows}
    allowances = {owner: room.output_of(kept_by(owner)) for owner in {row[2] for row in rows}}
    chunks, cut = [], set()
    for piece in (piece for piece in pieces if piece.container in jobs):
        row, column = sizes[piece.container], f"{piece.stream}_bytes"
        owner_id, stream = jobs[piece.container][1], (piece.container, piece.stream)
        start = max(piece.offset, row[column])
        data = piece.data[start - piece.offset :]
        if not data or stream in cut:
            continue
        if obstacle := room.output_obstacle(
            allowances[owner_id], tally.output[owner_id] + len(data)
        ):
            cut.add(stream)
            start, data = row[column], _marker(*stream, row[column], obstacle)
        chunks += [
            OutputChunk(
                container_id=piece.container,
                stream=piece.stream,
                offset=start + at,
                data=data[at : at + CHUNK_BYTES],
            )
            for at in range(0, len(data), CHUNK_BYTES)
        ]
        row[column] = start + len(data)
        tally.output[owner_id] += len(data)
    OutputChunk.objects.bulk_create(chunks)
    sql.update_rows(Container, sizes)
    for pk, row in sizes.items():
        for name in Stream:
            tally.output[jobs[pk][1]] -= _drop_middle(pk, name, row[f"{name}_bytes"])
    return {topics.output(jobs[chunk.container_id][0]) for chunk in chunks}


def _marker(container_id: int, stream: Stream, size: int, obstacle: str) -> bytes:
    """Nothing if the stream already ends with one."""
    chunks = OutputChunk.objects.filter(container=container_id, stream=stream).order_by("offset")
    last = chunks.last()
    if last and last.offset + len(last.data) == size and bytes(last.data).startswith(CUT):
        return b""
    return CUT + f"{obstacle} The job goes on; `run --output FILE` keeps all.]\n".encode()


def _drop_middle(container_id: int, stream: Stream, size: int) -> int:
    """Return how many bytes went."""
    if size <= 2 * OUTPUT_KEPT_BYTES:
        return 0
    middle = OutputChunk.objects.filter(
        container=container_id,
        stream=stream,
        offset__gte=OUTPUT_KEPT_BYTES,
        offset__lte=size - OUTPUT_KEPT_BYTES - CHUNK_BYTES,
    )
    dropped = middle.aggregate(bytes=Sum(Length("data"), default=0))["bytes"]
    middle.delete()
    return dropped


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
    """The container whose output counts as the job's."""
    placed = Container.objects.given_room().filter(attempt__application=job, rank=rank)
    return placed.order_by("attempt__number").last()
