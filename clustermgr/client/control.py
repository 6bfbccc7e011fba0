"""What can be done alike to a job cluster and to one job."""

import math
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any

from clustermgr.client import dag_runners, follower
from clustermgr.client.connection import Connection, Row
from clustermgr.client.handlers import E, HasHandlers
from clustermgr.core.errors import BadInput
from clustermgr.core.ids import JobRange
from clustermgr.core.signals import parse_signal
from clustermgr.core.states import Status
from clustermgr.core.units import parse_duration, parse_size

_RESTARTING = ("release", "retry")
Statuses = str | Iterable[str] | None


def act(connection: Connection, action: str, ranges: Sequence[JobRange], **terms: Any) -> Row:
    """Remove, hold, release, retry or edit. Return how many changed, are stopping or skipped."""
    given = {name: value for name, value in terms.items() if value is not None}
    if ranges:
        given["ids"] = [*map(str, ranges)]
    outcome = connection.post(f"applications/{action}/", given)
    if action in _RESTARTING:
        for cluster_id in {jobs.cluster for jobs in ranges} or outcome["clusters"]:
            follower.resume(connection, cluster_id)
            dag_runners.resume(connection, cluster_id)
    return outcome


def time_terms(text: str) -> Row:
    """A time limit, such as 4h, or an addition to it: +1h."""
    name = "extra_seconds" if text.strip().startswith("+") else "time_limit_seconds"
    return {name: math.ceil(parse_duration(text.strip().removeprefix("+")))}


def memory_terms(text: str) -> Row:
    """A size, or `auto`: more for those that ran out."""
    return (
        {"grow_memory": True}
        if text.strip().lower() == "auto"
        else {"memory_mib": parse_size(text)}
    )


def _statuses(given: Statuses) -> list[str] | None:
    if given is None:
        return None
    names = [name.upper() for name in (given.split(",") if isinstance(given, str) else given)]
    if not names or set(names) - set(Status):
        raise BadInput(f"status is one or more of {', '.join(Status)}, and not {given!r}.")
    return names


class Controllable(HasHandlers[E]):
    """Each action returns the number of jobs that it applied to."""

    def remove(self, reason: str = "", *, status: Statuses = None) -> int:
        """Remove what has not ended. Running jobs are REMOVED once they have stopped."""
        return self._act("remove", reason=reason, status=_statuses(status))

    def hold(self, reason: str = "", *, status: Statuses = None) -> int:
        """Keep jobs from running. Running ones are stopped, and start afresh when released."""
        return self._act("hold", reason=reason, status=_statuses(status))

    def release(self) -> int:
        """Let held jobs run."""
        return self._act("release")

    def retry(
        self,
        *,
        memory: str | None = None,
        time: str | timedelta | None = None,
        cause: str | None = None,
    ) -> int:
        """Run failed jobs again, with `memory="8G"` or "auto", `time="2h"` or "+1h"."""
        if isinstance(time, timedelta):
            time = f"{time.total_seconds():f}s"
        return self._act(
            "retry",
            cause=cause,
            **({} if memory is None else memory_terms(str(memory))),
            **({} if time is None else time_terms(str(time))),
        )

    def requeue(self) -> int:
        """Stop running jobs and let them start again, without using a retry."""
        return self._act("requeue")

    def signal(self, name: str) -> int:
        """Send running jobs a signal, such as "USR1" or `signal.SIGUSR1`."""
        return self._act("signal", signal=parse_signal(str(getattr(name, "name", name))))

    def _act(self, action: str, **terms: Any) -> int:
        raise NotImplementedError
