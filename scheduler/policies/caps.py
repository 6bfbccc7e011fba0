"""Hard limits: what one user may hold in a queue and below it, and on things that all share."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.units import plural
from scheduler.policies.balances import Claim
from scheduler.policies.config import Configuration, Exemption, QueueConfig
from scheduler.policies.plans import Code, Reason
from scheduler.policies.shares import lineage
from scheduler.policies.snapshot import GroupView, Vector
from scheduler.policies.vectors import GPUS
from scheduler.policies.wording import NAMES_SHOWN, amount_text, some

# The caps that a pass keeps, in the order of a vector. Admission keeps one more, "waiting".
KEYS = ("cpus", "memory_mib", "gpus", "running")


def caps_in_force(
    stated: Iterable[tuple[str, Mapping[str, int]]], exemption: Exemption | None, now: float
) -> dict[str, Mapping[str, int]]:
    """A user's caps by queue, given those that a queue's lineage states, root first."""
    own = exemption.caps if exemption and now < exemption.until else {}
    found: dict[str, Mapping[str, int]] = {}
    for path, caps in stated:
        # An exemption takes the place of each cap of its kind, and holds over all the queues.
        found[path] = {key: own.get(key, caps[key]) for key in caps} if found else {**caps, **own}
    return {path: caps for path, caps in found.items() if caps}


def cap_text(key: str, amount: float) -> str:
    if key in ("running", "waiting"):
        return plural(int(amount), f"{key} job")
    return amount_text(KEYS.index(key), amount)


def where_text(path: str) -> str:
    return f" in queue {path}" if "." in path else ""


def job_size(needs: Needs, request: Resources) -> tuple[int, int, int, int]:
    nodes = needs.nodes
    return request.cpus * nodes, request.memory_mib * nodes, request.gpus * nodes, 1


class _Allowance:
    """One user's cap in one queue, or a shared limit, and the groups that count against it."""

    __slots__ = ("groups", "limit", "name", "used")

    def __init__(self, name: str, limit: Vector) -> None:
        self.name, self.limit = name, limit
        self.used: list[float] = [0, 0, 0, 0]
        self.groups: list[_Charge] = []


class _Charge:
    """What each of a group's jobs takes from which allowance."""

    __slots__ = ("caps", "group", "running", "shared", "size")

    def __init__(self, group: GroupView, caps: list[_Allowance]) -> None:
        self.group, self.size, self.running = group, job_size(group.needs, group.request), 0
        self.caps = caps
        self.shared: list[tuple[_Allowance, int]] = []


class Caps:
    """For one pass. Preemptible jobs are no part of it."""

    def __init__(
        self, configuration: Configuration, queues: Mapping[str, QueueConfig], now: float
    ) -> None:
        self._settings, self._queues, self._now = configuration.settings, queues, now
        self._allowances: dict[tuple[str, str], _Allowance] = {}
        self._of_queue: dict[tuple[str, str], list[_Allowance]] = {}
        self._shared = {
            name: _Allowance(name, [most]) for name, most in self._settings.shared_limits.items()
        }
        self._charges: dict[int, _Charge] = {}
        self._reasons: dict[object, Reason] = {}
        self.held_back: dict[str, set[int]] = defaultdict(set)  # groups at a cap, by user

    def count(self, group: GroupView, jobs: int, shared_gpus: float) -> None:
        """`shared_gpus` are the fractions of cards that they have between them."""
        charge = self._charges.get(group.id) or self._open(group)
        charge.running += jobs
        cpus, memory, gpus, _ = charge.size
        for cap in charge.caps:
            used = cap.used
            used[0] += cpus * jobs
            used[1] += memory * jobs
            used[2] += gpus * jobs + shared_gpus
            used[3] += jobs
        for shared, amount in charge.shared:
            shared.used[0] += amount * jobs

    def barrier(self, claim: Claim) -> Reason | None:
        group = claim.group
        charge = self._charges.get(group.id) or self._open(group)
        cpus, memory, gpus = claim.amounts
        for cap in charge.caps:
            used, limit = cap.used, cap.limit
            if (
                used[0] + cpus > limit[0]
                or used[1] + memory > limit[1]
                or (gpus and used[2] + gpus > limit[2])
                or used[3] >= limit[3]
            ):
                self.held_back[group.user].add(group.id)
                size = cpus, memory, gpus, 1
                key = cap, *used, size
                if key not in self._reasons:
                    self._reasons[key] = _at_cap(cap, group.user, size)
                return self._reasons[key]
        for shared, amount in charge.shared:
            if shared.used[0] + amount > shared.limit[0]:
                key = shared, *shared.used, (amount,)
                if key not in self._reasons:
                    self._reasons[key] = _at_shared_limit(shared, amount)
                return self._reasons[key]
        return None

    def are_shared(self, group: GroupView, other: GroupView) -> bool:
        def allowances(group: GroupView) -> set[_Allowance]:
            charge = self._charges.get(group.id) or self._open(group)
            return {*charge.caps, *(shared for shared, _ in charge.shared)}

        return not allowances(group).isdisjoint(allowances(other))

    def _open(self, group: GroupView) -> _Charge:
        key = group.queue, group.user
        if (caps := self._of_queue.get(key)) is None:
            caps = self._of_queue[key] = self._caps_on(*key)
        charge = self._charges[group.id] = _Charge(group, caps)
        for cap in caps:
            cap.groups.append(charge)
        for name, amount in group.needs.uses:
            if shared := self._shared.get(name):
                charge.shared.append((shared, amount))
                shared.groups.append(charge)
        return charge

    def _caps_on(self, queue: str, user: str) -> list[_Allowance]:
        paths = (path for path in lineage(queue) if path in self._queues)
        stated = ((path, self._queues[path].max_per_user) for path in paths)
        in_force = caps_in_force(stated, self._settings.exemptions.get(user), self._now)
        for path, caps in in_force.items():
            if (path, user) not in self._allowances:
                limit = [caps.get(key, math.inf) for key in KEYS]
                self._allowances[path, user] = _Allowance(path, limit)
        return [self._allowances[path, user] for path in in_force]


def _at_cap(cap: _Allowance, user: str, size: Vector) -> Reason:
    passed = [r for r, amount in enumerate(size) if amount and cap.used[r] + amount > cap.limit[r]]
    r = max(passed, key=lambda r: (size[r] > cap.limit[r], r))
    most = cap_text(KEYS[r], cap.limit[r]) + where_text(cap.name)
    if size[r] > cap.limit[r]:
        text = f"needs {cap_text(KEYS[r], size[r])}, but the cap of user {user} is now {most}"
        return Reason(Code.USER_CAP, text)
    holders = _holders(
        each
        for each in cap.groups
        if each.size[r] or (r == GPUS and each.group.needs.gpu_share_mib)
    )
    if round(cap.used[r], 6) >= cap.limit[r]:
        return Reason(Code.USER_CAP, f"user {user} is at the cap of {most}, with {holders}")
    more, held = cap_text(KEYS[r], size[r]), cap_text(KEYS[r], cap.used[r])
    text = f"{more} more would take user {user} past the cap of {most}, beside {held} for {holders}"
    return Reason(Code.USER_CAP, text)


def _at_shared_limit(shared: _Allowance, amount: int) -> Reason:
    used, most = int(shared.used[0]), int(shared.limit[0])
    needs = f"needs {amount:,} of the limit {shared.name}"
    if amount > most:
        return Reason(Code.SHARED_LIMIT, f"{needs}, which is now {most:,}")
    in_use = f"{used:,} of {most:,} {'is' if used == 1 else 'are'} in use"
    return Reason(Code.SHARED_LIMIT, f"{needs}, and {in_use} by {_holders(shared.groups)}")


def _holders(charges: Iterable[_Charge]) -> str:
    """Say "2 jobs of job cluster 7, 1 job of job cluster 9"."""
    jobs: Counter[int] = Counter()
    for charge in charges:
        jobs[charge.group.cluster] += charge.running
    clusters = sorted(+jobs)
    shown = [f"{plural(jobs[pk], 'job')} of job cluster {pk}" for pk in clusters[:NAMES_SHOWN]]
    return some(shown, len(clusters))
