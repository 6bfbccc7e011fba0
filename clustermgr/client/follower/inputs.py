"""Sending a dependent's inputs again, once a parent that ran in this folder has changed them."""

import os
from itertools import chain

from clustermgr.client.connection import Connection
from clustermgr.client.files import Uploads
from clustermgr.client.follower.tickets import Ticket
from clustermgr.core.errors import BadInput, Refused


def send_again(connection: Connection, ticket: Ticket) -> list[str]:
    """Return the problem, if any. Then the jobs go on waiting, rather than read stale files."""
    path = f"job-clusters/{ticket.cluster_id}/inputs/"
    # A server must not be able to ask this machine for a file that its user never named.
    asked = set(connection.get(path)["paths"]) & ticket.destinations().source_paths()
    uploads = Uploads()
    try:
        present = filter(os.path.lexists, sorted(asked))
        inputs = list(chain.from_iterable(uploads.add(source, source) for source in present))
        uploads.send(connection)
        files = [
            {"path": each.name, "digest": each.digest, "executable": each.executable}
            for each in inputs
            if each.digest
        ]
        connection.post(path, {"files": files})
    except (BadInput, Refused) as error:
        return [f"Job cluster {ticket.cluster_id} waits for its inputs. {error}"]
    return []
