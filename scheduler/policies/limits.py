"""What forbids a job to start even where there is room."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from clustermgr.core.units import plural
from scheduler.policies import user_limits
from scheduler.policies.balance_sheet import BalanceSheet, QueueTree
from scheduler.policies.balances import Claim, Holding, QueueBalance
from scheduler.policies.caps import Caps
from scheduler.policies.config import Kind
from scheduler.policies.plans import Code, Reason
from scheduler.policies.shares import UNLIMITED, lineage
from scheduler.policies.snapshot import GroupView, Snapshot, Vector
from scheduler.policies.vectors import GPUS, NOTHING, RESOURCES, add
from scheduler.policies.wording import amount_text, needs_text, on_partition


class Maximum:
    """A queue's limit, and what counts against it."""

    def __init__(self, path: str, limit: Vector, partition: str) -> None:
        self.path, self.limit = path, limit
        self.where = on_partition(partition)
        self.used: list[float] = [0, 0, 0]
        # A job that smaller ones would otherwise keep out for ever, and when it is to start.
        self.kept_for: Claim | None = None
        self.kept_until: float | None = None


class Quota(NamedTuple):
    """A limit on job clusters with running jobs."""

    limit: int
    clusters: set[int]
    reason: Reason


class Barrier(NamedTuple):
    reason: Reason
    maximum: Maximum | None = None
    may_lift: bool = False  # a maximum under which the end of other jobs would make room
    kept_for: Claim | None = None  # it would fit under the maximum but for this


class Limits:
    def __init__(
        self, snapshot: Snapshot, tree: QueueTree, sheets: Mapping[str, BalanceSheet]
    ) -> None:
        self._now, self._tree = snapshot.now, tree
        self._settings = snapshot.configuration.settings
        self._maximums: dict[tuple[str, str], Maximum] = {}
        self._maximums_of: dict[QueueBalance, list[Maximum]] = {}
        self._quotas: dict[tuple[Code, str], Quota] = {}
        self._quotas_of: dict[tuple[str, str], list[Quota]] = {}
        self._user_limits: dict[QueueBalance, Vector] = {}
        self._wanting: dict[QueueBalance, Counter[str]] = defaultdict(Counter)
        self._running: Counter[int] = Counter()
        settings = self._settings
        self._has_quotas = settings.kind is not Kind.FIFO and (
            tree.limits_running
            or settings.user_max_running is not None
            or bool(settings.max_running_by_user)
        )
        self.caps = Caps(tree.configuration, tree.queues, self._now) if tree.has_caps else None
        for group in snapshot.groups:
            if group.running:
                shares = group.used.values() if group.needs.gpu_share_mib else ()
                self.count_running(group, group.running, sum(used[GPUS] for used in shares))
        for sheet in sheets.values():
            for leaf in sheet.leaves:
                self._open_maximums(leaf, sheet.partition)

    def note_wanting(self, claims: Iterable[Claim]) -> None:
        """User limits divide a queue between the users who could use more of it."""
        if self._settings.kind is Kind.CAPACITY:
            for claim in claims:
                group = claim.group
                if claim.leaf.name in self._tree.limits_users and not (
                    self._too_many(group) or (self.caps and self.caps.barrier(claim))
                ):
                    self._wanting[claim.leaf][group.user] += 1

    def note_satisfied(self, claim: Claim) -> None:
        if wanting := self._wanting.get(claim.leaf):
            wanting[claim.group.user] -= 1
            self._user_limits.pop(claim.leaf, None)

    def maximums(self, claim: Claim) -> Sequence[Maximum]:
        """From its leaf upwards."""
        return self._maximums_of[claim.leaf]

    def are_shared(self, claim: Claim, other: Claim) -> bool:
        """Whether the other's jobs could bring the claim to a limit."""
        group, theirs = claim.group, other.group
        if group.max_running is not None and theirs.cluster == group.cluster:
            return True
        if claim.leaf in self._wanting and other.leaf is claim.leaf:
            return True
        if any(maximum in self.maximums(other) for maximum in self.maximums(claim)):
            return True
        if self.caps and self.caps.are_shared(group, theirs):
            return True
        return self._has_quotas and any(
            quota is also for quota in self._quotas_for(group) for also in self._quotas_for(theirs)
        )

    def keep_for(self, claim: Claim, until: float | None = None) -> None:
        """Keep what is left under its maximums for the claim, where it is not kept already."""
        for maximum in self.maximums(claim):
            if maximum.kept_for is None:
                maximum.kept_for, maximum.kept_until = claim, until

    def keep_nothing(self) -> None:
        for maximum in self._maximums.values():
            maximum.kept_for = maximum.kept_until = None

    def barrier(self, claim: Claim) -> Barrier | None:
        group = claim.group
        if (group.max_running is not None or self._has_quotas) and (why := self._too_many(group)):
            return Barrier(why)
        if self.caps and (why := self.caps.barrier(claim)):
            return Barrier(why)
        for maximum in self._maximums_of[claim.leaf]:
            if barrier := self._over(maximum, claim):
                return barrier
        if claim.leaf in self._wanting and (why := self._over_user_limit(claim)):
            return Barrier(why)
        return None

    def count(self, holding: Holding, amounts: Vector, jobs: int = 1) -> None:
        """Count a job that starts or, with -1, one that ends."""
        holding.charge(amounts, jobs)
        for maximum in self._maximums_of[holding.queues[0]]:
            add(maximum.used, amounts, jobs)
        group = holding.group
        self.count_running(group, jobs, amounts[GPUS] * jobs if group.needs.gpu_share_mib else 0)

    def count_running(self, group: GroupView, jobs: int, shared_gpus: float = 0) -> None:
        if group.max_running is not None:
            self._running[group.cluster] += jobs
        if group.needs.preemptible:
            return
        if self.caps:
            self.caps.count(group, jobs, shared_gpus)
        if self._has_quotas:
            for quota in self._quotas_for(group):
                quota.clusters.add(group.cluster)

    def at_own_limit(self, group: GroupView) -> Reason | None:
        """The only limit on a preemptible job."""
        if group.max_running is not None and self._running[group.cluster] >= group.max_running:
            most = plural(group.max_running, "running job")
            return Reason(Code.CLUSTER_MAX_RUNNING, f"its job cluster is at its limit of {most}")
        return None

    def _too_many(self, group: GroupView) -> Reason | None:
        if why := self.at_own_limit(group):
            return why
        for limit, clusters, reason in self._quotas_for(group) if self._has_quotas else ():
            if len(clusters) >= limit and group.cluster not in clusters:
                return reason
        return None

    def _quotas_for(self, group: GroupView) -> list[Quota]:
        key = group.queue, group.user
        if key not in self._quotas_of:
            queues, settings = self._tree.queues, self._settings
            stated = [
                (Code.QUEUE_MAX_RUNNING, f"queue {path}", queues[path].max_running)
                for path in reversed(lineage(group.queue))
                if path in queues
            ]
            by_user = settings.max_running_by_user.get(group.user, settings.user_max_running)
            stated.append((Code.USER_MAX_RUNNING, f"user {group.user}", by_user))
            self._quotas_of[key] = [
                self._quota(code, who, limit) for code, who, limit in stated if limit is not None
            ]
        return self._quotas_of[key]

    def _quota(self, code: Code, who: str, limit: int) -> Quota:
        if (code, who) not in self._quotas:
            text = f"{who} is at its limit of {plural(limit, 'running job cluster')}"
            self._quotas[code, who] = Quota(limit, set(), Reason(code, text))
        return self._quotas[code, who]

    def _open_maximums(self, leaf: QueueBalance, partition: str) -> None:
        if leaf in self._maximums_of:
            return
        if self._settings.kind is Kind.FAIR:  # its maximums hold over all nodes
            partition = ""
        found = self._maximums_of[leaf] = []
        queue: QueueBalance | None = leaf
        while queue:
            parent = queue.parent if isinstance(queue.parent, QueueBalance) else None
            if tuple(queue.share.limit) != tuple(parent.share.limit if parent else UNLIMITED):
                key = queue.name, partition
                if key not in self._maximums:
                    self._maximums[key] = Maximum(queue.name, queue.share.limit, partition)
                found.append(self._maximums[key])
                add(found[-1].used, leaf.used)
            queue = parent

    def _over(self, maximum: Maximum, claim: Claim) -> Barrier | None:
        used, limit, amounts = maximum.used, maximum.limit, claim.amounts
        keeper = maximum.kept_for
        if not keeper and (
            used[0] + amounts[0] <= limit[0]
            and used[1] + amounts[1] <= limit[1]
            and used[2] + amounts[2] <= limit[2]
        ):
            return None
        if keeper and (keeper.group is claim.group or self._ends_by(claim, maximum.kept_until)):
            keeper = None
        kept = keeper.amounts if keeper else NOTHING
        short = [r for r in RESOURCES if amounts[r] and used[r] + amounts[r] + kept[r] > limit[r]]
        if not short:
            return None
        queue = f"queue {maximum.path}"
        r = max(short, key=lambda r: (amounts[r] > limit[r], used[r] + amounts[r] > limit[r]))
        most = amount_text(r, limit[r]) + maximum.where
        if amounts[r] > limit[r]:
            needs = needs_text(claim.shape.needs, claim.shape.request)
            text = f"{needs}, but the maximum of {queue} is {most}"
        elif round(used[r], 6) >= limit[r]:
            text = f"{queue} is at its maximum of {most}"
        elif keeper and used[r] + amounts[r] <= limit[r]:
            text = (
                f"what is left under the maximum of {queue}, {most}, "
                f"is kept for job cluster {keeper.group.cluster}"
            )
            return Barrier(Reason(Code.QUEUE_MAXIMUM, text), maximum, kept_for=keeper)
        else:
            text = f"{amount_text(r, amounts[r])} more would pass the maximum of {queue}, {most}"
        return Barrier(Reason(Code.QUEUE_MAXIMUM, text), maximum, amounts[r] <= limit[r])

    def _ends_by(self, claim: Claim, time: float | None) -> bool:
        seconds = claim.shape.needs.time_limit_seconds or math.inf
        return time is not None and self._now + seconds <= time

    def _over_user_limit(self, claim: Claim) -> Reason | None:
        leaf, user = claim.leaf, claim.holding.user
        if claim.amounts[GPUS] and user.used[GPUS] and (why := _over_gpu_ceiling(claim)):
            return why
        # Placing jobs only raises the limit, so the last one worked out is enough to say yes.
        base = self._user_limits.get(leaf)
        if base is None or self._excess(claim, base):
            used = {name: balance.used for name, balance in leaf.users.items()}
            base = self._user_limits[leaf] = user_limits.base_limit(
                leaf.config, leaf.share, self._settings, used, +self._wanting[leaf]
            )
            if excess := self._excess(claim, base):
                text = f"user {user.name} is over the limit of {excess} {_in_queue(claim)}"
                return Reason(Code.USER_LIMIT, text)
        return None

    def _excess(self, claim: Claim, base: Vector) -> str | None:
        """The limit that the claim's user is over, if any."""
        user = claim.holding.user
        limit = user_limits.weighted(base, claim.leaf.config, self._settings, user.name)
        for r in user_limits.measured(self._settings):
            if user.used[r] > limit[r] and claim.amounts[r]:
                return amount_text(r, limit[r])
        return None


def _over_gpu_ceiling(claim: Claim) -> Reason | None:
    leaf, user = claim.leaf, claim.holding.user
    most = user_limits.gpu_ceiling(leaf.config, leaf.share, user.name)
    if most is None or user.used[GPUS] + claim.amounts[GPUS] <= most:
        return None
    limit = f"the limit of {amount_text(GPUS, most)} {_in_queue(claim)}"
    if user.used[GPUS] >= most:
        return Reason(Code.USER_LIMIT, f"user {user.name} has reached {limit}")
    more = amount_text(GPUS, claim.amounts[GPUS])
    return Reason(Code.USER_LIMIT, f"{more} more would take user {user.name} past {limit}")


def _in_queue(claim: Claim) -> str:
    return f"in queue {claim.leaf.name}{on_partition(claim.partition)}"
