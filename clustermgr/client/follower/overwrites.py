"""Jobs in scratch folders cannot see that they leave files of one name, of which one arrives."""

import os
from collections import defaultdict
from functools import lru_cache

from clustermgr.client.connection import Connection
from clustermgr.client.follower import results
from clustermgr.client.follower.tickets import Ticket
from clustermgr.core.ids import job_id
from clustermgr.core.units import plural

FILES_NAMED = 3


def warnings(connection: Connection, ticket: Ticket) -> list[str]:
    folder_of = lru_cache(maxsize=1)(lambda index: ticket.destinations().log(index)[0])
    digests: defaultdict[str, dict[int, str]] = defaultdict(dict)  # by job, the latest last
    for result in results.listing(connection, ticket.cluster_id):
        if result["digest"]:
            path = os.path.normpath(os.path.join(folder_of(result["index"]), result["path"]))
            digests[path].pop(result["index"], None)
            digests[path][result["index"]] = result["digest"]
    lost = [
        path for path, own in digests.items() if len({*own.values()}) > 1 and path != os.devnull
    ]
    if not lost:
        return []
    texts = [
        f"{plural(len(digests[path]), 'job')} each returned {path}, and only that of "
        f"{job_id(ticket.cluster_id, [*digests[path]][-1])} is there."
        for path in lost[:FILES_NAMED]
    ]
    if more := len(lost[FILES_NAMED:]):
        texts.append(f"The same goes for {plural(more, 'other file')}.")
    texts[-1] += f" `clustermgr fetch {ticket.cluster_id} --to results` gives each job's own."
    return texts
