"""The capacity scheduler's limits on one user, in figures and words that say what they are."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from clustermgr.core.resources import Resources
from scheduler.policies.config import QueueConfig, Settings
from scheduler.policies.shares import Share
from scheduler.policies.user_limits import can_bind, gpu_ceiling, measured, user_limits
from scheduler.policies.vectors import GPUS, vector, whole
from scheduler.policies.wording import RESOURCE_NAMES, amount_text, listed
from scheduler.queues.notation import format_number


class UserLimit(NamedTuple):
    amounts: Resources  # the queue's maximum, in a resource that has no other limit
    text: str  # empty if that is all


def limits(
    queue: QueueConfig,
    share: Share,
    settings: Settings,
    used: Mapping[str, Resources],
    active: Collection[str],
) -> Iterator[tuple[str, UserLimit]]:
    """By user, in one partition. `active` are those with waiting jobs."""
    if not can_bind(queue):
        yield from ((user, UserLimit(share.maximum, "")) for user in used)
        return
    maximum = vector(share.maximum)
    for user, limit in user_limits(queue, share, settings, used, active).items():
        figures = vector(limit)
        below = {r: figures[r] for r in measured(settings) if figures[r] < maximum[r]}
        ceiling, clauses = gpu_ceiling(queue, share, user), []
        amounts = [below.get(r, most) for r, most in enumerate(maximum)]
        if ceiling is not None and ceiling < maximum[GPUS]:
            clauses.append(f"holds at most {amount_text(GPUS, ceiling)}, or one larger job")
            if ceiling <= amounts[GPUS]:
                amounts[GPUS] = ceiling
                below.pop(GPUS, None)
        if below:
            thresholds = listed([amount_text(*each) for each in below.items()], "or")
            clauses.insert(0, f"starts no more jobs once above {thresholds}")
        yield user, UserLimit(whole(amounts), "; ".join(clauses))


def rule(queue: QueueConfig, settings: Settings, *, has_gpus: bool) -> str:
    """To follow "One user may have"."""
    sentences = ["Up to the queue's maximum."]
    if queue.user_limit_factor is not None:
        names = listed([RESOURCE_NAMES[r] for r in measured(settings) if r != GPUS], "or")
        times = f"{format_number(queue.user_limit_factor)} times the guarantee"
        sentences = [f"One job more than fits in {times}, counting {names}."]
        if has_gpus:
            sentences.append(f"Of GPUs, no more than {times}, or one larger job.")
    if (least := queue.minimum_user_limit_percent) < 100:
        sentences.append(
            f"While others wait, one job more than an even part, or than {format_number(least)}%."
        )
    return " ".join(sentences)
