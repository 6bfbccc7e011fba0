"""The little that reading a file asks of the server, and only if the file calls for it."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from clustermgr.client.versions import ServerTooOld
from clustermgr.core.errors import BadInput, Unreachable

if TYPE_CHECKING:
    from clustermgr.client.connection import Connection


class NoClusterId(BadInput):
    """$(Cluster) is needed as a number, and is still a mark."""


class Server:
    def __init__(self, connection: "Connection | None" = None) -> None:
        self._given = connection

    @cached_property
    def _connection(self) -> "Connection":
        from clustermgr.client.connection import Connection  # late: a dry run needs none

        return self._given or Connection.configured()

    def reserve_cluster_id(self) -> int:
        try:
            return self._connection.post("job-clusters/new-id/")["id"]
        except ServerTooOld as error:
            raise NoClusterId(error.about("Working something out from $(Cluster)")) from None

    @cached_property
    def outdated(self) -> ServerTooOld | None:
        """A server that is away is left for the submission itself to find."""
        try:
            with suppress(Unreachable):
                self._connection.require_current("")
        except ServerTooOld as error:
            return error
        return None
