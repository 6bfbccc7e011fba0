"""What long polls and the scheduler wait on. A notice is only a hint: waiters also poll."""

from collections.abc import Iterable

import msgspec

from clustermgr.web.queries import PlannedOnce, Write, run_together

SERVER_CHANNEL = "clustermgr_server"  # its payload is topics, separated by blanks
SCHEDULER_CHANNEL = "clustermgr_scheduler"
NEW_JOBS = "new jobs"  # its payload, when nothing else has changed
_TOPICS_PER_NOTICE = 250  # a payload must stay under 8,000 bytes
_NOTIFY = PlannedOnce(
    "SELECT pg_notify(n ->> 0, n ->> 1) FROM json_array_elements(%(notices)s::json) AS n"
)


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
    run_together(notifying(topics, scheduler=scheduler))


def notifying(
    topics: Iterable[str] = (), *, scheduler: bool = False, why: str = ""
) -> Write | None:
    names = list(topics)
    notices = [
        (SERVER_CHANNEL, " ".join(names[start : start + _TOPICS_PER_NOTICE]))
        for start in range(0, len(names), _TOPICS_PER_NOTICE)
    ]
    if scheduler:
        notices.append((SCHEDULER_CHANNEL, why))
    return Write(_NOTIFY, {"notices": msgspec.json.encode(notices).decode()}) if notices else None
