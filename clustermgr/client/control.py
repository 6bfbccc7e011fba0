"""What can be done alike to a job cluster and to one job."""

import math
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from clustermgr.client import follower
from clustermgr.client.connection import Connection, Row
from clustermgr.client.handlers import E, HasHandlers
from clustermgr.core.ids import JobRange
from clustermgr.core.units import parse_duration, parse_size

_RESTARTING = ("release", "retry")


def act(connection: Connection, action: str, ranges: Sequence[JobRange], **terms: Any) -> Row:
    """Remove, hold, release, retry or edit. Return how many changed, are stopping or skipped."""
    given = {name: value for name, value in terms.items() if value is not None}
    outcome = connection.post(f"applications/{action}/", {"ids": [*map(str, ranges)], **given})
    if action in _RESTARTING:
        for cluster_id in {jobs.cluster for jobs in ranges}:
            follower.resume(connection, cluster_id)
    return outcome


class Controllable(HasHandlers[E]):
    """Each action returns the number of jobs that it applied to."""

    def remove(self, reason: str = "") -> int:
        """Remove what has not ended. Running jobs are REMOVED once they have stopped."""
        return self._act("remove", reason=reason)

    def hold(self, reason: str = "") -> int:
        """Keep jobs from running. Running ones are stopped, and start afresh when released."""
        return self._act("hold", reason=reason)

    def release(self) -> int:
        """Let held jobs run."""
        return self._act("release")

    def retry(self, *, memory: str | None = None, time: str | timedelta | None = None) -> int:
        """Run failed jobs again, if need be with `memory="8G"` or `time="2h"`."""
        if isinstance(time, timedelta):
            time = f"{time.total_seconds():f}s"
        return self._act(
            "retry",
            memory_mib=None if memory is None else parse_size(str(memory)),
            time_limit_seconds=None if time is None else math.ceil(parse_duration(str(time))),
        )

    def _act(self, action: str, **terms: Any) -> int:
        raise NotImplementedError
