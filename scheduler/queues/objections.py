"""Rules that could be stored, but would not hold or do what they seem to.

Whoever sets one is refused. In a file, or when another change brings one about, it is a warning.
"""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from django.contrib.auth.models import Group, User

from clustermgr.core.units import format_duration, format_size
from scheduler import registered_nodes
from scheduler.models.queues import EVERY, ROOT, Queue
from scheduler.policies.amounts import Unit
from scheduler.policies.caps import cap_text
from scheduler.policies.config import DEFAULT_PARTITION, Kind
from scheduler.policies.shares import NOMINAL, divide, queue_shares
from scheduler.policies.vectors import RESOURCES, vector
from scheduler.policies.wording import amount_text, listed
from scheduler.queues import access, dividing, placement
from scheduler.queues.limits import largest_container
from scheduler.queues.notation import absolute, parse_amount, units_of
from scheduler.queues.readers import scheduler_of
from scheduler.queues.resolving import for_showing
from scheduler.queues.tree import Tree

SETTINGS = ""  # in place of a queue's path
LEAST_IDLE_SECONDS = 120
_Found = Iterator[tuple[tuple[str, ...], str]]
_RIGHTS = ("submit", "administer", "default_for")


class Objection(NamedTuple):
    path: str
    fields: tuple[str, ...]  # any of which may be to blame
    text: str


def objections(tree: Tree) -> Iterator[Objection]:
    people = People()
    for fields, text in _about_settings(tree, people):
        yield Objection(SETTINGS, fields, text)
    for queue in tree.in_use():
        for about in (_names, _access, _limits) if not queue.on_demand else ():
            for fields, text in about(tree, queue, people):
                yield Objection(queue.path, fields, f"Queue {queue}: {text}")
    for queue, fields, text in _about_shares(tree):
        yield Objection(queue.path, fields, f"Queue {queue}: {text}")


def names_of(kind: str) -> Iterable[str]:
    if kind == "user":
        return User.objects.values_list("username", flat=True)
    return Group.objects.values_list("name", flat=True)


class People:
    def __init__(self) -> None:
        self._known = {kind: {EVERY, *names_of(kind)} for kind in ("user", "group")}

    def unknown(self, kind: str, names: Collection[str]) -> str | None:
        missing = [name for name in names if name not in self._known[kind]]
        if not missing:
            return None
        quoted = listed([f'"{name}"' for name in missing], "or")
        return f"there is no {kind} {quoted}.{self.suggestion(kind, missing[0])}"

    def suggestion(self, kind: str, name: str) -> str:
        close = get_close_matches(name, self._known[kind], 1, cutoff=0.75)
        return f' Did you mean "{close[0]}"?' if close else ""


def _about_settings(tree: Tree, people: People) -> _Found:
    settings = tree.settings
    if settings.preemption and settings.kind == Kind.FIFO:
        yield ("preemption",), "The Default Scheduler never preempts, whatever is set."
    if text := people.unknown("user", settings.max_running_by_user):
        yield ("max_running_by_user",), f"In the limits on running job clusters, {text}"
    rules = placement.parse_rules(settings.placement_rules)
    for kind in ("user", "group"):
        if text := people.unknown(kind, sorted({getattr(r, kind) for r in rules} - {None})):
            yield ("placement_rules",), f"In the placement rules, {text}"


def _names(tree: Tree, queue: Queue, people: People) -> _Found:
    fields = [(f"{right}_{kind}s", kind) for right in _RIGHTS for kind in ("user", "group")]
    for field, kind in (*fields, ("user_weights", "user")):
        if text := people.unknown(kind, getattr(queue, field)):
            yield (field,), text


def _access(tree: Tree, queue: Queue, people: People) -> _Found:
    if (queue.submit_users or queue.submit_groups) and not access.is_open(queue):
        for above in tree.lineage(queue):
            if access.is_open(above) or EVERY in (
                *above.administer_users,
                *above.administer_groups,
            ):
                text = f"everyone may submit to it, whoever it names, because {above} grants *."
                yield ("submit_users", "submit_groups"), text
                break
    for field, mark in (("default_for_users", ""), ("default_for_groups", "@")):
        for name in getattr(queue, field):
            if not tree.is_leaf(queue):
                yield (field,), "it only holds other queues, so it can be nobody's default."
            elif rival := next(
                (q for q in tree.defaults if q is not queue and name in getattr(q, field)), None
            ):
                yield (field,), f"{rival} is already the default for {mark}{name}."
            elif not _may_submit(tree, queue, name, is_group=bool(mark)):
                yield (field,), f"it is the default for {mark}{name}, who may not submit to it."


def _may_submit(tree: Tree, queue: Queue, name: str, *, is_group: bool) -> bool:
    """Of a group, whether all of its members may."""
    if any(
        tree.grants(queue, right, "" if is_group else name, [name] * is_group)
        for right in _RIGHTS[:2]
    ):
        return True
    members = (
        User.objects.filter(groups__name=name) if is_group else User.objects.filter(username=name)
    )
    return members.exists() and all(
        user.is_superuser
        or any(
            tree.grants(queue, right, user.username, [group.name for group in user.groups.all()])
            for right in _RIGHTS[:2]
        )
        for user in members.prefetch_related("groups")
    )


def _limits(tree: Tree, queue: Queue, people: People) -> _Found:
    memory, caps = tree.default_memory_mib(queue), tree.caps_on(queue, None)
    default = f"a job that names no memory gets {format_size(memory)}, and would be refused:"
    if queue.default_memory_mib or queue.largest_container or "memory_mib" in queue.max_per_user:
        if memory > (most := largest_container(tree, queue).memory_mib):
            text = f"{default} the largest container is {format_size(most)}."
            yield ("default_memory_mib", "largest_container"), text
        if memory > (
            most := min((own.get("memory_mib", memory) for own in caps.values()), default=memory)
        ):
            text = f"{default} the cap per user is {format_size(most)}."
            yield ("default_memory_mib", "max_per_user"), text
    for key, amount in queue.max_per_user.items():
        for path, above in caps.items():
            if above.get(key, amount) < amount:
                text = (
                    f"{cap_text(key, amount)} per user is more than the {cap_text(key, above[key])}"
                )
                yield ("max_per_user",), f"{text} that {path} allows, which holds here too."
    if queue.idle_gpu_action and not any(map(tree.idle_gpu_rule, tree.subtree(queue))):
        yield ("idle_gpu_action",), "it has no idle GPU time, so it would never act on idle GPUs."
    if 0 < (queue.idle_gpu_time_seconds or 0) < LEAST_IDLE_SECONDS:
        least = format_duration(LEAST_IDLE_SECONDS)
        yield (
            ("idle_gpu_time_seconds",),
            f"GPUs are read too seldom to judge less than {least}.",
        )
    longest = tree.max_time_seconds(queue)
    for field, what in (
        ("default_time_seconds", "default"),
        ("max_time_seconds", "longest"),
        ("max_interactive_time_seconds", "longest interactive"),
    ):
        if longest and (own := getattr(queue, field) or 0) > longest:
            yield (
                (field, "max_time_seconds"),
                f"its {what} run time, {format_duration(own)}, is above the "
                f"{format_duration(longest)} that any job may have here.",
            )


def _about_shares(tree: Tree) -> Iterator[tuple[Queue, tuple[str, ...], str]]:
    if scheduler_of(tree) is Kind.FAIR:
        for queue in tree.in_use():
            least = vector(absolute(parse_amount(queue.minimum)))
            most = vector(absolute(parse_amount(queue.maximum), otherwise=2**62))
            if short := [r for r in RESOURCES if most[r] < least[r]]:
                text = (
                    f"its maximum is below its minimum of {amount_text(short[0], least[short[0]])}."
                )
                yield queue, ("maximum", "minimum"), text
    elif scheduler_of(tree) is Kind.CAPACITY:
        if (root := tree.queues[ROOT]).maximum:
            text = "the capacity scheduler ignores a maximum on root. Set it on the queues below."
            yield root, ("maximum",), text
        yield from _about_capacities(tree)


def _about_capacities(tree: Tree) -> Iterator[tuple[Queue, tuple[str, ...], str]]:
    size = registered_nodes.partition_sizes().get(DEFAULT_PARTITION) or NOMINAL
    configuration = for_showing(tree)
    shares = queue_shares(configuration, {DEFAULT_PARTITION: size})
    for parent in tree.in_use():
        children = tree.children(parent)
        amounts = [parse_amount(child.capacity) for child in children]
        whole = shares[parent.path].exact_guarantee
        asked = [divide(whole[r], [amount.parts[r] for amount in amounts]) for r in RESOURCES]
        is_spent = dividing.percent_taken(children) >= 100 - 0.05
        for child, amount, *own in zip(children, amounts, *asked, strict=True):
            given = shares[child.path].exact_guarantee
            if is_spent and units_of(amount) == {Unit.WEIGHT} and not child.on_demand:
                text = "a weight gets nothing, as its siblings' percentages add up to 100%."
                yield child, ("capacity",), f"{text} Give it a percentage, and lower theirs."
            # A limit on one resource alone, such as GPUs, is meant to be below its share.
            elif all(parse_amount(child.maximum).parts[:2]) and any(
                own[r] > given[r] * 1.001 for r in RESOURCES
            ):
                text = f"its share ({child.capacity}) is above its maximum ({child.maximum})."
                yield child, ("maximum", "capacity"), text
