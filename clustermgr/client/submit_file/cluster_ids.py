"""A job cluster's id ahead of its jobs, for a file that works something out from $(Cluster)."""

from typing import TYPE_CHECKING

from clustermgr.client.versions import ServerTooOld
from clustermgr.core.errors import BadInput

if TYPE_CHECKING:
    from clustermgr.client.connection import Connection


class NoClusterId(BadInput):
    """$(Cluster) is needed as a number, and is still a mark."""


def reserve(connection: "Connection | None" = None) -> int:
    from clustermgr.client.connection import Connection  # late: a dry run needs none

    try:
        return (connection or Connection.configured()).post("job-clusters/new-id/")["id"]
    except ServerTooOld as error:
        raise NoClusterId(error.about("Working something out from $(Cluster)")) from None
