"""How much of a leaf queue one user may hold under the capacity scheduler.

YARN's limit is a threshold: a user starts no more jobs once above it, so one job may pass it.
GPUs are too few for such slack, and there the user limit factor is a ceiling as well.
"""

import math
from collections.abc import Collection, Mapping, Sequence

from clustermgr.core.resources import Resources
from scheduler.policies.config import QueueConfig, Settings
from scheduler.policies.shares import Share
from scheduler.policies.snapshot import Vector
from scheduler.policies.vectors import GPUS, MEMORY, RESOURCES, vector, whole


def user_limits(
    queue: QueueConfig,
    share: Share,
    settings: Settings,
    used: Mapping[str, Resources],
    active: Collection[str],
) -> dict[str, Resources]:
    """The threshold of each user in `used` or `active`, who are those with waiting jobs."""
    base = base_limit(queue, share, settings, {u: vector(r) for u, r in used.items()}, active)
    return {user: whole(weighted(base, queue, settings, user)) for user in (*used, *active)}


def can_bind(queue: QueueConfig) -> bool:
    return (
        queue.user_limit_factor is not None
        or queue.minimum_user_limit_percent < 100
        or any(weight < 1 for weight in queue.user_weights.values())
    )


def measured(settings: Settings) -> Sequence[int]:
    """The resources in which there is a threshold."""
    return RESOURCES if settings.dominant_resource else (MEMORY,)


def gpu_ceiling(queue: QueueConfig, share: Share, user: str = "") -> int | None:
    """The most GPUs that a user may hold, unless they are all one job's."""
    guarantee = share.exact_guarantee[GPUS]
    if queue.user_limit_factor is None or not guarantee:
        return None
    most = max(guarantee, 1) * queue.user_limit_factor * queue.user_weights.get(user, 1)
    return max(1, _down(most, 1))


def base_limit(
    queue: QueueConfig,
    share: Share,
    settings: Settings,
    used: Mapping[str, Vector],
    active: Collection[str],
) -> Vector:
    """The limit of a user whose weight is 1."""
    weights = sum(queue.user_weights.get(user, 1) for user in active)
    limit = []
    for r, step in zip(RESOURCES, _steps(settings), strict=True):
        guarantee = share.exact_guarantee[r]
        capacity = max(guarantee, step)
        consumed = _up(sum(amounts[r] for amounts in used.values()), step)
        current = capacity if consumed < capacity else consumed + step
        by_active = sum(used[user][r] for user in active if user in used)
        even = (by_active + step) / weights if weights else 0
        least = current * queue.minimum_user_limit_percent / 100
        if queue.user_limit_factor is None or not guarantee:
            top = _down(vector(share.maximum)[r], step)
        else:
            top = _down(capacity * queue.user_limit_factor, 1)
        limit.append(_up(min(max(even, least), top), step))
    return limit


def weighted(base: Vector, queue: QueueConfig, settings: Settings, user: str) -> Vector:
    weight = queue.user_weights.get(user)
    if weight is None:
        return base
    return [_down(limit * weight, step) for limit, step in zip(base, _steps(settings), strict=True)]


def _steps(settings: Settings) -> list[int]:
    return [max(1, step) for step in vector(settings.minimum_allocation)]


def _up(amount: float, step: int) -> int:
    return math.ceil(amount / step - 1e-9) * step


def _down(amount: float, step: int) -> int:
    return math.floor(amount / step + 1e-9) * step
