"""Which preemptible jobs must go, for a job that has been booked on their node."""

from collections.abc import Sequence

from scheduler.policies.plans import Preemption
from scheduler.policies.sites import Site, booked_by
from scheduler.policies.snapshot import ContainerView, GroupView
from scheduler.policies.vectors import plus


class Evictions:
    def __init__(self, now: float) -> None:
        self._now = now
        self.by_attempt: dict[int, Preemption] = {}

    def clear(self, site: Site, group: GroupView, container: ContainerView) -> bool:
        """Stop as few as will do, newest first. Return whether the job has to wait for any."""
        if not _lacking(site, container, site.yielding):
            return False
        staying = [
            each
            for each in sorted(site.yielding, key=lambda each: (each.started_at, each.attempt))
            if not (each.stopping or each.attempt in self.by_attempt)
        ]
        victims = []
        while staying and _lacking(site, container, staying):
            victims.append(staying.pop())
        for victim in victims[-2::-1]:  # an older, larger one may have made it needless
            if not _lacking(site, container, [*staying, victim]):
                staying.append(victim)
                victims.remove(victim)
        reason = f"it ran on idle room, which job cluster {group.cluster} now needs"
        for victim in victims:
            eviction = Preemption(victim.attempt, victim.group, self._now, reason)
            self.by_attempt[victim.attempt] = eviction
        return True


def _lacking(site: Site, container: ContainerView, staying: Sequence[ContainerView]) -> bool:
    cpus, memory, _ = plus(site.free, booked_by(staying), -1)
    if cpus < 0 or memory < 0:
        return True
    if site.cards is None or not (container.booked.gpus or container.share_mib):
        return False
    return site.cards.are_overbooked(container.gpus, [*site.containers, *staying])
