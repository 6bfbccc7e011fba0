"""Each attempt in a scratch folder starts its output afresh, so they are joined here."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec

from clustermgr.client.connection import Connection
from clustermgr.client.follower import results
from clustermgr.client.follower.results import Result
from clustermgr.client.output import KeptOutput
from clustermgr.core.ids import job_id
from clustermgr.core.specs import JobSpec, OutputMode
from clustermgr.core.states import Stream

_CUT = b" not kept]"


def earlier_output(connection: Connection, cluster_id: int, result: Result) -> Iterator[bytes]:
    """What earlier attempts wrote to this file, if it is a stream's and they are to be kept."""
    if result["attempt"] == 1:
        return
    job = job_id(cluster_id, result["index"])
    if not (place := _stream_files(connection, job).get(result["path"])):
        return
    for attempt in range(1, result["attempt"]):
        # The server's log has even what a lost node never returned, but a long one is cut.
        text = b"".join(KeptOutput(connection, job, place[0], attempt, place[1]).chunks())
        wanted = (result["index"], attempt, result["path"])
        returned = results.listing(connection, cluster_id) if _CUT in text else ()
        whole = next((r for r in returned if (r["index"], r["attempt"], r["path"]) == wanted), None)
        yield from results.content_of(connection, whole) if whole else [text]


@lru_cache(maxsize=1)
def _stream_files(connection: Connection, job: str) -> dict[str, tuple[Stream, int]]:
    """The stream and the rank that each file holds."""
    spec = msgspec.convert(connection.get(f"applications/{job}/spec/"), JobSpec)
    if spec.output_mode is not OutputMode.CONTINUE:
        return {}
    return {
        f"{path}.{rank}" if rank else path: (stream, rank)
        for stream, path in ((Stream.STDERR, spec.stderr), (Stream.STDOUT, spec.stdout))
        if path
        for rank in range(spec.nodes)
    }
