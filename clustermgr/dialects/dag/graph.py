"""A DAG as its files describe it, with its splices in place."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from clustermgr.core.dags import Link


class Script(Struct, omit_defaults=True):
    words: list[str]
    defer: tuple[int, int] | None = None  # on this exit code, run it again in so many seconds
    debug: tuple[str, str] | None = None  # a file, and which of its streams go there


class Node(Struct, omit_defaults=True):
    name: str
    folder: str
    file: str  # a submit file or a DAG; or the name of one of the graph's descriptions
    is_inline: bool = False
    is_dag: bool = False
    noop: bool = False
    done: bool = False
    macros: dict[str, str] = {}  # set before its submit file is read
    overrides: dict[str, str] = {}  # set just before its queue statement
    pre: Script | None = None
    post: Script | None = None
    pre_skip: int | None = None
    retries: int = 0
    unless_exit: int | None = None
    abort_on: int | None = None
    abort_code: int | None = None
    priority: int = 0
    category: str = ""


class Graph(Struct):
    nodes: list[Node] = []
    links: list[Link] = []
    final: int | None = None
    max_jobs: dict[str, int] = {}  # by category
    descriptions: dict[str, str] = {}

    def parents_of(self, number: int) -> list[int]:
        found = (
            parent for parents, children in self.links if number in children for parent in parents
        )
        return list(dict.fromkeys(found))


class Waits:
    """Which nodes still wait for a parent. A link costs its two sides' sum, not their product."""

    def __init__(self, graph: Graph) -> None:
        self._links = graph.links
        self.unmet_parents = [len(parents) for parents, _ in graph.links]  # by link
        self.unmet_links = [0] * len(graph.nodes)
        self._leaving: list[list[int]] = [[] for _ in graph.nodes]
        for link, (parents, children) in enumerate(graph.links):
            for parent in parents:
                self._leaving[parent].append(link)
            for child in children:
                self.unmet_links[child] += 1

    def free(self) -> list[int]:
        return [number for number, unmet in enumerate(self.unmet_links) if not unmet]

    def finish(self, number: int) -> Iterator[int]:
        """The children that this node was the last to hold up."""
        for link in self._leaving[number]:
            self.unmet_parents[link] -= 1
            for child in () if self.unmet_parents[link] else self._links[link][1]:
                self.unmet_links[child] -= 1
                if not self.unmet_links[child]:
                    yield child


def in_order(graph: Graph) -> list[int]:
    """Parents before children. The nodes in or below a cycle are left out."""
    waits = Waits(graph)
    order = waits.free()
    for number in order:
        order.extend(list(waits.finish(number)))
    return order


def cycle_in(graph: Graph) -> Sequence[tuple[int, int]]:
    """The nodes of one cycle, parents first, each with the link that leads to it."""
    stuck = set(range(len(graph.nodes))).difference(in_order(graph))
    above: dict[int, tuple[int, int]] = {}
    for link, (parents, children) in enumerate(graph.links if stuck else ()):
        if (parent := next((each for each in parents if each in stuck), None)) is not None:
            above.update(dict.fromkeys(children, (parent, link)))
    seen: dict[int, int] = {}
    number = min(stuck, default=None)
    while number is not None and number not in seen:
        seen[number] = len(seen)
        number = above[number][0]
    cycle = [] if number is None else list(seen)[seen[number] :]
    return [(each, above[each][1]) for each in reversed(cycle)]
