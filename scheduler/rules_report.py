"""The rules that bind a user in a queue, and how much of each is in use."""

from collections import Counter

from django.contrib.auth.models import User
from django.utils import timezone
from msgspec import Struct

from jobs.models import JobGroup
from scheduler import caps, queue_report
from scheduler.models import Queue
from scheduler.policies.caps import cap_text
from scheduler.policies.vectors import GPUS
from scheduler.policies.wording import amount_text, listed
from scheduler.queues.statements import MAY_SUBMIT, SHARE, Statements
from scheduler.queues.tree import Tree

# These name people, so monitors do not see them.
_PRIVATE = (MAY_SUBMIT, "Who may manage its jobs", "Default for")


class Rule(Struct, frozen=True):
    name: str
    text: str
    use: str | None = None
    full: bool = False  # nothing more fits under it


class Rules(Struct, frozen=True):
    path: str
    user: str
    default_queue: str | None  # where their jobs go unless they name a queue
    rules: list[Rule]


def rules_for(report: queue_report.Report, queue: Queue, user: User | None) -> list[Rule]:
    tree, queue = report.tree, report.tree.queues[queue.path]
    statements = Statements(tree).of(queue, user.username if user else None)
    kinds = {each.cap[1] for each in statements if each.cap}
    held = caps.holdings(user, waiting=caps.WAITING in kinds) if user and kinds else None
    exception = caps.exception_of(user) if user and kinds else None
    uses = _uses(report, queue)
    rules = []
    for name, text, _, cap in statements:
        if cap and exception and cap[1] in exception.caps:
            until = (
                exception.until
                and f" until {timezone.localtime(exception.until):%Y-%m-%d %H:%M %Z}"
            )
            text += f", as an exception for {user}{until or ''}"
        if cap and user and held is not None:
            is_full = held[cap] >= tree.caps_on(queue, user.username)[cap[0]][cap[1]]
            rules.append(Rule(name, text, cap_text(cap[1], held[cap]), is_full))
        elif user or name not in _PRIVATE:
            rules.append(Rule(name, text, uses.get(name)))
    if kept := tree.settings.keep_per_gpu:
        amounts = listed([cap_text(*each) for each in sorted(kept.items())])
        rules.append(Rule("Kept for each free GPU", f"{amounts}, from jobs that use none"))
    return rules + _shared_limits(tree)


def _uses(report: queue_report.Report, queue: Queue) -> dict[str, str]:
    """What the whole queue uses, by the name of the rule that it counts against."""
    if (shown := report.queues.get(queue.path)) is None:
        return {}
    part = report.portions(shown)
    shares = f", and {amount_text(GPUS, shown.shared_gpus)} in shares" if shown.shared_gpus else ""
    return {
        SHARE: f"{part.used_percent:.0f}% of the {part.used_most}" if shown.used else "nothing",
        "Maximum": f"{shown.held}{shares}" if shown.held else "nothing",
        "Running at once": f"{len(shown.running_clusters):,}",
    }


def _shared_limits(tree: Tree) -> list[Rule]:
    limits, used = tree.settings.shared_limits, Counter[str]()
    groups = JobGroup.objects.filter(
        cluster__ended_at=None, running__gt=0, needs_json__has_key="uses"
    )
    for group in groups if limits else ():
        used.update({name: count * group.running for name, count in group.needs.uses})
    return [
        Rule(
            f"Limit {name}",
            f"{most:,}, for all jobs with --uses {name}",
            f"{used[name]:,}",
            full=used[name] >= most,
        )
        for name, most in sorted(limits.items())
    ]
