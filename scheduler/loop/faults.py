"""Finding the job cluster that makes a pass fail, and leaving it out so that the others go on."""

import dataclasses
import logging
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from django.db import InterfaceError, OperationalError
from msgspec.structs import replace

from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from scheduler.loop.leadership import Deposed
from scheduler.policies import planner
from scheduler.policies.memory import Cache, Memory
from scheduler.policies.planner import Plan
from scheduler.policies.plans import Code, Reason
from scheduler.policies.snapshot import GroupView, Snapshot

log = logging.getLogger(__name__)
SET_ASIDE_SECONDS = 60
# Each takes several plans to find, and the lease is renewed only between passes.
CULPRITS_PER_PASS = 3
# With nothing waiting a plan looks at nothing, so the first job to wait would get the blame for
# any fault. This one waits in every trial, and fits nowhere.
_BYSTANDER = GroupView(
    id=0, cluster=0, queue="root", user="", needs=Needs(), request=Resources(10**9), waiting=1
)
# What no job cluster is to blame for.
_OUTAGES = (Deposed, InterfaceError, OperationalError)


class _Fault(NamedTuple):
    reason: Reason
    until: float


class Faults:
    """The job clusters that are set aside. Their running jobs carry on."""

    def __init__(self) -> None:
        self._faults: dict[int, _Fault] = {}
        self._now = 0.0
        self.is_new = False  # one was set aside in this pass

    def begin_pass(self, now: float) -> None:
        self._faults = {pk: fault for pk, fault in self._faults.items() if fault.until > now}
        self._now, self.is_new = now, False

    def __bool__(self) -> bool:
        return bool(self._faults)

    def __iter__(self) -> Iterator[int]:
        return iter(self._faults)

    def __contains__(self, cluster_id: int) -> bool:
        return cluster_id in self._faults

    def reason(self, cluster_id: int) -> Reason:
        return self._faults[cluster_id].reason

    def set_aside(self, cluster_id: int, deed: str, error: Exception) -> None:
        if cluster_id in self._faults:
            return
        log.error("Could not %s job cluster %d; setting it aside", deed, cluster_id, exc_info=error)
        # Only the error's kind, since its text may quote other people's jobs.
        text = (
            f"the scheduler could not {deed} its job cluster ({type(error).__name__}), and has "
            "set it aside. It tries again every minute; an administrator finds the cause in the "
            "scheduler's log"
        )
        self._faults[cluster_id] = _Fault(
            Reason(Code.SET_ASIDE, text), self._now + SET_ASIDE_SECONDS
        )
        self.is_new = True

    def attempt(
        self, deed: str, act: Callable[[Collection[int]], None], cluster_ids: Collection[int]
    ) -> None:
        """Act on all of the job clusters at once or, failing that, on all but those at fault.

        `act` must change nothing if it fails.
        """
        try:
            if cluster_ids:
                act(cluster_ids)
        except _OUTAGES:
            raise
        except Exception as error:
            ids = sorted(cluster_ids)
            if len(ids) == 1:
                self.set_aside(ids[0], deed, error)
            else:
                self.attempt(deed, act, set(ids[::2]))
                self.attempt(deed, act, set(ids[1::2]))

    def plan(self, snapshot: Snapshot, memory: Memory) -> Plan:
        """A plan for all but the job clusters at fault. Raise if it fails without any."""
        for _ in range(CULPRITS_PER_PASS):
            if self._faults:  # what they run still counts against their queues
                groups = [
                    replace(g, waiting=0) if g.cluster in self else g for g in snapshot.groups
                ]
                snapshot = replace(snapshot, groups=groups)
            try:
                return planner.plan(snapshot, memory)
            except Exception:
                memory = _without_cache(memory)
                if (found := _culprit(snapshot, memory)) is None:
                    log.exception("A pass failed on what earlier ones had left; starting afresh")
                    continue
            cluster_id, error = found
            if cluster_id in self:  # even its running jobs are too much
                others = [group for group in snapshot.groups if group.cluster != cluster_id]
                snapshot = replace(snapshot, groups=others)
            self.set_aside(cluster_id, "plan for", error)
        return Plan(placements=[], reasons={}, memory=memory, notices=memory.preemption.notices)


def _culprit(snapshot: Snapshot, memory: Memory) -> tuple[int, Exception] | None:
    """The first job cluster that makes a plan fail when it is added to the older ones."""
    ids = [_BYSTANDER.cluster, *sorted({group.cluster for group in snapshot.groups})]
    errors: dict[int, Exception] = {}

    def fails(newest: int) -> bool:
        groups = [_BYSTANDER, *(group for group in snapshot.groups if group.cluster <= newest)]
        try:
            planner.plan(replace(snapshot, groups=groups), _without_cache(memory))
        except Exception as error:
            errors[newest] = error
        return newest in errors

    first = bisect_left(ids, True, key=fails)
    if first == 0:
        raise errors[ids[0]]
    return (ids[first], errors[ids[first]]) if first < len(ids) else None


def _without_cache(memory: Memory) -> Memory:
    """A plan that fails may leave its cache half changed."""
    return dataclasses.replace(memory, cache=Cache())
