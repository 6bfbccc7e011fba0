"""Shell completion of the names that only the server knows."""

from collections.abc import Callable

import click

from clustermgr.cli.wording import short_queue
from clustermgr.client.connection import Connection, Row
from clustermgr.core.errors import ClusterError

Completer = Callable[[click.Context, click.Parameter, str], list[str]]


def _names(path: str, name_of: Callable[[Row], str]) -> Completer:
    def complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
        try:
            rows = Connection.configured().get(path, page_size=10_000)["results"]
        except ClusterError:
            return []
        return [name for name in map(name_of, rows) if name.startswith(incomplete)]

    return complete


complete_label = _names("labels/", lambda row: row["name"])
complete_node = _names("nodes/", lambda row: row["name"])
complete_queue = _names("queues/", lambda row: short_queue(row["path"]))
complete_user = _names("users/", lambda row: row["username"])
