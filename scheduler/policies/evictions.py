"""Which preemptible jobs must go, for a job that has been booked on their node."""

from collections.abc import Sequence

from scheduler.policies.node_index import Site, booked_by
from scheduler.policies.plans import Preemption
from scheduler.policies.snapshot import ContainerView, GroupView, Vector
from scheduler.policies.vectors import RESOURCES, plus, vector


class Evictions:
    def __init__(self, now: float) -> None:
        self._now = now
        self.by_attempt: dict[int, Preemption] = {}

    def clear(self, site: Site, group: GroupView, gpus: Sequence[int]) -> bool:
        """Stop as few as will do, newest first. Return whether the job has to wait for any."""
        request = vector(group.request)
        on_its_gpus = [each for each in site.yielding if not set(each.gpus).isdisjoint(gpus)]
        if not on_its_gpus and not _lacking(site, request, site.yielding):
            return False
        staying = [
            each
            for each in sorted(site.yielding, key=lambda each: (each.started_at, each.attempt))
            if not (each.stopping or each.attempt in self.by_attempt or each in on_its_gpus)
        ]
        victims = []
        while staying and _lacking(site, request, staying):
            victims.append(staying.pop())
        for victim in victims[-2::-1]:  # an older, larger one may have made it needless
            if not _lacking(site, request, [*staying, victim]):
                staying.append(victim)
                victims.remove(victim)
        reason = f"it ran on idle room, which job cluster {group.cluster} now needs"
        for victim in (*on_its_gpus, *victims):
            if not victim.stopping:
                eviction = Preemption(victim.attempt, victim.group, self._now, reason)
                self.by_attempt.setdefault(victim.attempt, eviction)
        return True


def _lacking(site: Site, request: Vector, staying: Sequence[ContainerView]) -> bool:
    left = plus(site.free, booked_by(staying), -1)
    return any(left[r] < 0 for r in RESOURCES if request[r])
