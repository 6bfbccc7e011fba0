"""What long polls and the scheduler wait on. A notice is only a hint: waiters also poll."""

from collections.abc import Iterable

from django.db import connection

SERVER_CHANNEL = "clustermgr_server"  # its payload is topics, separated by blanks
SCHEDULER_CHANNEL = "clustermgr_scheduler"
_TOPICS_PER_NOTICE = 250  # a payload must stay under 8,000 bytes


def node(node_id: int) -> str:
    """The node's desired containers changed."""
    return f"node:{node_id}"


def cluster(cluster_id: int) -> str:
    """The job cluster has new events."""
    return f"cluster:{cluster_id}"


def output(application_id: int) -> str:
    """The job has new output. Its start and end are events of its job cluster."""
    return f"output:{application_id}"


def notify(topics: Iterable[str] = (), *, scheduler: bool = False) -> None:
    """Wake the waiters when the current transaction commits."""
    names = list(topics)
    notices = [
        (SERVER_CHANNEL, " ".join(names[start : start + _TOPICS_PER_NOTICE]))
        for start in range(0, len(names), _TOPICS_PER_NOTICE)
    ]
    if scheduler:
        notices.append((SCHEDULER_CHANNEL, ""))
    if notices:
        with connection.cursor() as cursor:
            calls = ", ".join(["pg_notify(%s, %s)"] * len(notices))
            cursor.execute(f"SELECT {calls}", [part for notice in notices for part in notice])
