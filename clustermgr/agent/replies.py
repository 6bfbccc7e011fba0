"""Reading a sync's reply, so that a launch which cannot be read fails alone."""

from msgspec import DecodeError, Raw, Struct, json

from clustermgr.core.messages import ClusterSpec, Launch, SyncReply
from clustermgr.core.version import VERSION

_WHOLE = json.Decoder(SyncReply)


class PartReply(SyncReply, kw_only=True):
    """One that some launches had to be left out of."""

    unreadable: dict[int, str] = {}  # why, by container


class _Addressed(Struct):
    container: int


def read_reply(body: bytes) -> SyncReply:
    """Raises DecodeError if more than its launches is wrong."""
    try:
        reply = _WHOLE.decode(body)
    except DecodeError:
        return _read_by_parts(body)
    is_whole = all(launch.cluster in reply.clusters for launch in reply.launches)
    return reply if is_whole else _read_by_parts(body)


def _read_by_parts(body: bytes) -> PartReply:
    fields = json.decode(body, type=dict[str, Raw])
    launches = json.decode(fields.pop("launches", b"[]"), type=list[Raw])
    clusters = json.decode(fields.pop("clusters", b"{}"), type=dict[int, Raw])
    reply = json.decode(json.encode(fields), type=PartReply)
    for text in launches:
        try:
            launch = json.decode(text, type=Launch)
            if launch.cluster not in reply.clusters:
                cluster = clusters.get(launch.cluster, b"null")
                reply.clusters[launch.cluster] = json.decode(cluster, type=ClusterSpec)
            reply.launches.append(launch)
        except DecodeError as error:
            container = json.decode(text, type=_Addressed).container
            reply.unreadable[container] = (
                f"its node's agent, of version {VERSION}, cannot read it ({error}). "
                "Ask an administrator to upgrade the agent."
            )
    return reply
