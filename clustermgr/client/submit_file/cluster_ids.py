"""A job cluster's id ahead of its jobs, for a file that works something out from $(Cluster)."""

from typing import TYPE_CHECKING

from clustermgr.core.errors import BadInput, NotFound

if TYPE_CHECKING:
    from clustermgr.client.connection import Connection


class NoClusterId(BadInput):
    """$(Cluster) is needed as a number, and is still a mark."""


def reserve(connection: "Connection | None" = None) -> int:
    from clustermgr.client.connection import Connection  # late: a dry run needs none

    try:
        return (connection or Connection.configured()).post("job-clusters/new-id/")["id"]
    except NotFound:
        raise NoClusterId(
            "using $(Cluster) here needs a server of version 1.1 or later. On this one it works "
            "only as plain text in arguments, environment, batch_name and the names of outputs."
        ) from None
