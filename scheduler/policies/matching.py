"""Which nodes could hold a job if they were empty. Admission and placement both ask here."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

from clustermgr.core.abilities import TERMS, Ability
from clustermgr.core.expressions import Ad, parse
from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.sharing import Origin
from scheduler.policies.cards import GpuWish, wish_of
from scheduler.policies.snapshot import NodeView
from scheduler.policies.wording import gpus_text, needs_text, tally

TOO_SMALL = "are too small"


class Probe(NamedTuple):
    """A question about what a node is. It is hashable, so that the answers can be kept."""

    function: Callable[..., Hashable]
    arguments: tuple[Any, ...] = ()
    # All that the answer depends on, if most nodes have that in common: one is asked for them all.
    reads: Callable[[NodeView], Hashable] | None = None

    def __call__(self, node: NodeView) -> Any:
        return self.function(node, *self.arguments)


class Check(NamedTuple):
    passes: Probe
    complaint: str  # to follow "3 nodes"
    since: str = ""  # the version to which an upgrade would make a node pass


class Question(NamedTuple):
    """An expression with only those attributes of its job that it reads, so that jobs share it."""

    text: str
    names: tuple[str, ...]
    values: tuple[tuple[str, int], ...]
    expressions: tuple[tuple[str, str], ...]
    now: int
    reads_anything: bool  # through eval(), so `names` are not all


def checks(needs: Needs, request: Resources, account: str | None, now: float = 0) -> list[Check]:
    """All that a node must pass but its size, in the order in which they explain most."""
    found = []

    def add(complaint: str, function: Callable[..., bool], *arguments: object) -> None:
        found.append(Check(Probe(function, arguments, _READS.get(function)), complaint))

    if needs.host:
        add(f"are not {needs.host}", _is_named, needs.host.removesuffix(":0").lower())
    if needs.nodes > 1:
        add("cannot take part in a multi-node job", _runs_multi_node)
    if (wish := wish_of(needs)) and wish.is_particular:
        if wish.model:
            add("cannot choose a GPU by --gpu-model", _lists_gpus)
        add(f"do not have {gpus_text(wish)}", _has_gpus, wish)
    if account is None:
        add("cannot run jobs for a user with no Unix account", _runs_as, account)
    else:
        add(f"cannot run jobs as {account}", _runs_as, account)
    if needs.image:
        add("cannot run images", _runs_images)
    if needs.folder:
        add(f"do not share the folder {needs.folder}", _sees, needs.folder, needs.origin)
    for clause in parse(needs.requirements).clauses if needs.requirements else ():
        add(f"do not meet {clause.text}", _meets, _question(clause.text, needs, request, now))
    for ability in needs.abilities:  # last, so that an upgrade is all that these nodes lack
        terms = TERMS[Ability(ability)]
        add(f"cannot {terms.deed}", _is_able_once_upgraded, ability)
        found.append(Check(Probe(_is_able, (ability,)), f"cannot {terms.deed}", terms.since))
    return found


def rank_probe(needs: Needs, request: Resources, now: float) -> Probe | None:
    return Probe(_rank, (_question(needs.rank, needs, request, now),)) if needs.rank else None


def is_unsteady(needs: Needs) -> bool:
    """Whether a node may give another answer later, by the clock or by chance."""
    texts = (needs.requirements, needs.rank, *(text for _, text in needs.attributes))
    return any(text and parse(text).is_unsteady for text in texts)


def largest_container(node: NodeView) -> Resources:
    whole, largest = node.capacity, node.facts.largest
    if largest is None:
        return whole
    return Resources(
        min(whole.cpus, largest.cpus),
        min(whole.memory_mib, largest.memory_mib),
        min(whole.gpus, largest.gpus),
    )


def obstacle(needs: Needs, request: Resources, account: str | None, node: NodeView) -> str | None:
    """Why this node could never hold the job, in words to follow "3 nodes"."""
    return _obstacle(_lasting_checks(needs, request, account), request, node)


def why_never(
    needs: Needs, request: Resources, account: str | None, nodes: Iterable[NodeView]
) -> str | None:
    """Why these nodes could never hold the job, naming the largest. None if they could."""
    wanted = _lasting_checks(needs, request, account)
    complaints: Counter[str] = Counter()
    too_small, fitting = [], 0
    for node in nodes:
        complaint = _obstacle(wanted, request, node)
        if complaint is None:
            fitting += 1
            if fitting == needs.nodes:
                return None
        else:
            complaints[complaint] += 1
            if complaint == TOO_SMALL:
                too_small.append(node)
    if fitting:
        complaints["could hold it"] = fitting
    text = f"{needs_text(needs, request)}; {tally(complaints.items())}"
    if too_small:
        largest = max(too_small, key=lambda node: _coverage(largest_container(node), request))
        text += f"; the largest, {largest.name}, has {largest_container(largest)}"
    return text


def _lasting_checks(needs: Needs, request: Resources, account: str | None) -> list[Check]:
    found = checks(needs, request, account)
    if is_unsteady(needs):  # what does not hold now may hold later
        return [check for check in found if check.passes.function is not _meets]
    return found


def _obstacle(wanted: list[Check], request: Resources, node: NodeView) -> str | None:
    failed = next((check for check in wanted if not check.passes(node)), None)
    if failed and failed.passes.function is _is_named:
        return failed.complaint
    if not request.fits_in(largest_container(node)):
        return TOO_SMALL
    return failed.complaint if failed else None


def _coverage(size: Resources, request: Resources) -> list[float]:
    """How much of the request a size covers, scarcest resource first."""
    pairs = zip(
        (size.cpus, size.memory_mib, size.gpus),
        (request.cpus, request.memory_mib, request.gpus),
        strict=True,
    )
    return sorted(have / asked for have, asked in pairs if asked)


def _is_named(node: NodeView, host: str) -> bool:
    return node.name.lower() == host


def _runs_multi_node(node: NodeView) -> bool:
    return node.facts.runs_multi_node


def _is_able(node: NodeView, ability: str) -> bool:
    return ability in node.facts.abilities


def _is_able_once_upgraded(node: NodeView, ability: str) -> bool:
    return _is_able(node, ability) or ability in node.facts.gains_by_upgrade


def _lists_gpus(node: NodeView) -> bool:
    return not node.facts.picks_gpus


def _has_gpus(node: NodeView, wish: GpuWish) -> bool:
    suited = sum(map(wish.suits, node.facts.gpus))
    return node.facts.picks_gpus or min(suited, node.capacity.gpus) >= wish.cards


def _runs_as(node: NodeView, account: str | None) -> bool:
    if node.facts.shared_account:
        return True
    return account is not None and node.facts.account in (None, account)


def _accounts(node: NodeView) -> Hashable:
    return node.facts.shared_account, node.facts.account


def cards_of(node: NodeView) -> Hashable:
    kinds = tuple([(gpu.model, gpu.memory_mib) for gpu in node.facts.gpus])
    return node.facts.picks_gpus, node.capacity.gpus, kinds


_READS: dict[object, Callable[[NodeView], Hashable]] = {_runs_as: _accounts, _has_gpus: cards_of}


def _runs_images(node: NodeView) -> bool:
    return node.facts.runs_images


def _sees(node: NodeView, folder: str, origin: Origin | None) -> bool:
    return node.facts.sharing.sees(folder, origin)


def _meets(node: NodeView, question: Question) -> bool:
    return node.facts.matches_requirements or _ask(question, node)[0]


def _rank(node: NodeView, question: Question) -> float:
    return _ask(question, node)[1]


def _question(text: str, needs: Needs, request: Resources, now: float) -> Question:
    expressions = {name.lower(): value for name, value in needs.attributes}
    values = {
        "requestcpus": request.cpus,
        "requestmemory": request.memory_mib,
        "requestgpus": request.gpus,
        "requestdisk": (needs.disk_mib or 0) * 1024,
    }
    names = _names_read(text, expressions)
    texts = [text, *(expressions[name] for name in names if name in expressions)]
    reads_anything = any(parse(each).calls_eval for each in texts)
    if reads_anything:
        names = tuple(sorted({*values, *expressions}))
    elif any("random" in each.lower() for each in texts):
        names = (*names, "machine")  # so that each node draws its own number
    return Question(
        text,
        names,
        tuple((name, values[name]) for name in names if name in values),
        tuple((name, expressions[name]) for name in names if name in expressions),
        int(now) if is_unsteady(needs) else 0,
        reads_anything,
    )


def _names_read(text: str, expressions: Mapping[str, str]) -> tuple[str, ...]:
    names: set[str] = set()
    unread = [text]
    while unread:
        new = {name.lower() for name in parse(unread.pop()).names} - names
        names |= new
        unread += [expressions[name] for name in new if name in expressions]
    return tuple(sorted(names))


def _ask(question: Question, node: NodeView) -> tuple[bool, float]:
    size = node.capacity
    own = {"machine": node.name, "cpus": size.cpus, "memory": size.memory_mib, "gpus": size.gpus}
    machine = Ad(own | node.facts.attributes)
    if question.reads_anything:
        question = question._replace(names=tuple(machine))
    return _answer(question, *(machine.get(name) for name in question.names))


# Most nodes are alike in what an expression reads, so it is seldom evaluated twice.
@lru_cache(maxsize=4096, typed=True)
def _answer(question: Question, *values: object) -> tuple[bool, float]:
    job = Ad(dict(question.values), dict(question.expressions))
    machine = Ad(dict(zip(question.names, values, strict=True)))
    expression = parse(question.text)
    return (
        expression.holds(job, machine, now=question.now),
        expression.number(job, machine, now=question.now),
    )
