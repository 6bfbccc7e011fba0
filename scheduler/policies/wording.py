"""The phrases that reasons are built from."""

from collections.abc import Collection, Iterable, Sequence

from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.units import format_size, plural
from scheduler.policies.cards import GpuWish, wish_of

RESOURCE_NAMES = ("CPUs", "memory", "GPUs")
NAMES_SHOWN = 3
_SINGULAR = {"are": "is", "do": "does", "have": "has"}


def amount_text(resource: int, amount: float) -> str:
    """An amount of one resource, given by its place in a vector."""
    if resource == 1:
        return format_size(amount)
    if resource == 2 and (amount := round(amount, 3)) % 1:
        return f"{amount:g} GPUs"
    return plural(int(amount), "GPU" if resource else "CPU")


def gpus_text(wish: GpuWish) -> str:
    """Say "2 A100 GPUs of 80 GiB"."""
    text = plural(wish.cards, f"{wish.model} GPU".lstrip())
    return f"{text} of {format_size(wish.memory_mib)}" if wish.memory_mib else text


def needs_text(needs: Needs, request: Resources) -> str:
    text = f"needs {Resources(request.cpus, request.memory_mib)}"
    if wish := wish_of(needs):
        share = f"{format_size(wish.share_mib)} of " if wish.share_mib else ""
        text += f", {share}{gpus_text(wish._replace(memory_mib=needs.gpu_memory_mib or 0))}"
    return text if needs.nodes == 1 else f"{text} on each of {needs.nodes:,} nodes"


def on_partition(partition: str) -> str:
    return f" on nodes labelled {partition}" if partition else ""


def listed(things: Collection[object], last_word: str = "and", most: int = 8) -> str:
    names = [str(thing) for thing in things]
    if len(names) > most:
        names[most - 1 :] = [f"{len(names) - most + 1} more"]
    return f" {last_word} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def some(names: Sequence[str], count: int) -> str:
    """Say "n1, n2, n3 and 9 others", given the first few of so many."""
    more = f" and {plural(count - len(names), 'other')}" if count > len(names) else ""
    return ", ".join(names) + more


def upgrade_text(node_names: str, version: str) -> str:
    return f"upgrade clustermgr on {node_names} to {version} or later"


def tally(counts: Iterable[tuple[str, int]]) -> str:
    """Say "9 of 12 nodes are too small, 2 are full, 1 is draining"."""
    found = [(phrase, count) for phrase, count in counts if count]
    total = sum(count for _, count in found)
    if not found:
        return "there are no nodes"
    if total == 1:
        return f"the only node {_agreeing(found[0][0], 1)}"
    return ", ".join(
        f"{count:,} {'' if place else f'of {total:,} nodes '}{_agreeing(phrase, count)}"
        for place, (phrase, count) in enumerate(found)
    )


def _agreeing(phrase: str, count: int) -> str:
    verb, _, rest = phrase.partition(" ")
    return f"{_SINGULAR.get(verb, verb)} {rest}" if count == 1 else phrase
