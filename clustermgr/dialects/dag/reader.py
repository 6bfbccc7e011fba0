"""Reading a DAG file, with those that it includes and splices."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from clustermgr.client import text_files
from clustermgr.client.submit_file import keys
from clustermgr.client.submit_file.context import Place, at, quoted
from clustermgr.client.submit_file.lines import Lines
from clustermgr.core.dags import MAX_LINKED, MAX_NODES
from clustermgr.core.errors import BadInput
from clustermgr.dialects.dag import node_settings
from clustermgr.dialects.dag.graph import Graph, Node, cycle_in

MAX_DEPTH = 20  # of includes and splices; and apart from those, of DAGs within DAGs
MAX_STEPS = 5_000_000  # files, lines, and what each sets on each of its nodes
MAX_LINE_CHARACTERS = 4 * 2**20
_STEPS_PER_FILE = 50
_CHARACTERS_PER_STEP = 100
_WORD = re.compile(r'"([^"]*)"|(\S+)')
_RESERVED = ("PARENT", "CHILD", "ALL_NODES")
_NOT_HONOURED = {
    "CONFIG": "DAGMan's settings do not apply here",
    "DOT": "the job cluster's page draws the DAG",
    "ENV": "scripts and submit files get the environment of `clustermgr submit`",
    "JOBSTATE_LOG": "`clustermgr show` lists the nodes",
    "NODE_STATUS_FILE": "`clustermgr show` lists the nodes",
    "SAVE_POINT_FILE": "`clustermgr retry` runs what is not done",
    "SET_JOB_ATTR": "set attributes with VARS",
    "SCRIPT HOLD": "`clustermgr why` names held nodes",
}
_REFUSED = ("CONNECT", "DATA", "PIN_IN", "PIN_OUT", "PROVISIONER", "REJECT", "SERVICE")
_OWN = ("JOB", "FINAL", "SUBDAG", "SPLICE", "INCLUDE", "PARENT", "MAXJOBS", "SUBMIT-DESCRIPTION")


@dataclass
class _Scope:
    """The main file or one splice, with the files that it includes."""

    folder: str
    prefix: str = ""
    own: list[int] = field(default_factory=list)  # what ALL_NODES stands for
    # The first and last nodes of each of its splices.
    splices: dict[str, tuple[list[int], list[int]]] = field(default_factory=dict)
    # As in DAGMan, a line may name a node that is defined further down.
    later: list[tuple[Place, str, str]] = field(default_factory=list)


def read(path: str, folder: str) -> tuple[Graph, list[str]]:
    """The DAG, and its warnings. Paths start at `folder`."""
    reader = _Reader()
    reader.read_scope(path, _Scope(folder), 0)
    graph = reader.graph
    if not graph.nodes:
        raise BadInput(f"{path} has no JOB line, so there is nothing to run.")
    if cycle := cycle_in(graph):
        names = [graph.nodes[number].name for number, _ in cycle]
        shown = [*names[:10], *(["..."] if names[10:] else []), names[0]]
        with at(reader.link_places[max(link for _, link in cycle)]):
            raise BadInput(f"this closes a cycle: {' -> '.join(shown)}.")
    if os.path.exists(os.path.join(folder, f"{path}.rescue001")):
        advice = f"To leave out what it marks DONE, add INCLUDE {path}.rescue001."
        reader.warnings["rescue"] = f"{path}: DAGMan's rescue file is not read. {advice}"
    return graph, list(reader.warnings.values())


class _Reader:
    def __init__(self) -> None:
        self.graph = Graph()
        self.warnings: dict[str, str] = {}
        self.link_places: list[Place] = []
        self._numbers: dict[str, int] = {}
        self._steps = self._linked = 0

    def read_scope(self, path: str, scope: _Scope, depth: int) -> None:
        self._read_file(path, scope, depth)
        for node in map(self.graph.nodes.__getitem__, self._with_final(scope)):
            if not node.is_inline and scope.prefix + node.file in self.graph.descriptions:
                node.file, node.is_inline = scope.prefix + node.file, not node.is_dag
        for place, command, rest in scope.later:
            with at(place):
                if command == "PARENT":
                    self._link(rest.split(), scope, place)
                else:
                    self._set(command, rest, scope)

    def _with_final(self, scope: _Scope) -> list[int]:
        is_its_own = self.graph.final is not None and not scope.prefix
        return [*scope.own, self.graph.final or 0] if is_its_own else scope.own

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise BadInput(
                f"with its splices and ALL_NODES written out, the DAG is past the limit of "
                f"{MAX_STEPS:,} lines. Make part of it a SUBDAG EXTERNAL."
            )

    def _read_file(self, path: str, scope: _Scope, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise BadInput(f"files are more than {MAX_DEPTH} levels deep. Does {path} name itself?")
        text = text_files.read_text(os.path.join(scope.folder, path))
        self._spend(_STEPS_PER_FILE + text.count("\n") + len(text) // _CHARACTERS_PER_STEP)
        lines = Lines(text, path)
        for line in lines:
            first, *rest = line.split(maxsplit=1)
            with at(lines.place):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise BadInput(f"a line may have {MAX_LINE_CHARACTERS:,} characters.")
                self._line(first.upper(), "".join(rest), lines, scope, depth)

    def _line(self, command: str, rest: str, lines: Lines, scope: _Scope, depth: int) -> None:
        if command == "SCRIPT" and rest.upper().split()[:1] == ["HOLD"]:
            command = "SCRIPT HOLD"
        if command == "PARENT" or command in node_settings.COMMANDS:
            scope.later.append((lines.place, command, rest))
            return
        words = [inside or bare for inside, bare in _WORD.findall(rest)]
        match command, words:
            case "JOB" | "NODE" | "FINAL", [name, file, *options]:
                self._add_node(command, name, file, options, lines, scope)
            case "SUBDAG", [external, name, file, *options] if external.upper() == "EXTERNAL":
                self._add_node(command, name, file, options, lines, scope)
            case "SUBMIT-DESCRIPTION", [name, opener] if _closer(opener):
                self.graph.descriptions[scope.prefix + name] = lines.until(_closer(opener))[0]
            case "SPLICE", [name, file]:
                self._splice(name, file, "", scope, depth)
            case "SPLICE", [name, file, option, folder] if option.upper() == "DIR":
                self._splice(name, file, folder, scope, depth)
            case "INCLUDE", [file]:
                self._read_file(file, scope, depth + 1)
            case "MAXJOBS", [category, most]:
                limit = node_settings.whole_number(most, 0)
                self.graph.max_jobs[node_settings.scoped(category, scope.prefix)] = limit
            case _ if command in _NOT_HONOURED:
                text = f"{lines.place}: {command} is not honoured: {_NOT_HONOURED[command]}."
                self.warnings.setdefault(command, text)
            case _:
                raise BadInput(_not_understood(command))

    def _new_name(self, name: str, scope: _Scope) -> str:
        whole = scope.prefix + name
        if name.upper() in _RESERVED or not re.fullmatch(r"[^\s+]+", name) or len(whole) > 255:
            raise BadInput(
                f"{quoted(name)} cannot name a node or a splice. A name has no + or blank, is no "
                "keyword, and takes 255 characters at most."
            )
        if whole in self._numbers or name in scope.splices:
            raise BadInput(f"the name {name} is given twice.")
        return whole

    def _add_node(
        self, command: str, name: str, file: str, options: list[str], lines: Lines, scope: _Scope
    ) -> None:
        graph, number = self.graph, len(self.graph.nodes)
        if number == MAX_NODES:
            raise BadInput(f"a DAG may have {MAX_NODES:,} nodes. Let one node queue many jobs.")
        node = Node(self._new_name(name, scope), scope.folder, file, is_dag=command == "SUBDAG")
        if not node.is_dag and (closer := _closer(file)):
            node.file, node.is_inline = f"the description of {node.name}", True
            graph.descriptions[node.file], rest = lines.until(closer)
            options = [*options, *rest.split()]
        _apply_options(node, iter(options), scope.folder)
        if command != "FINAL":
            scope.own.append(number)
        elif scope.prefix or graph.final is not None:
            raise BadInput("a DAG may have one FINAL node, and a splice none.")
        else:
            graph.final = number
        self._numbers[node.name] = number
        graph.nodes.append(node)

    def _splice(self, name: str, file: str, folder: str, scope: _Scope, depth: int) -> None:
        inner = _Scope(_below(scope.folder, folder), f"{self._new_name(name, scope)}+")
        first_node, first_link = len(self.graph.nodes), len(self.graph.links)
        self.read_scope(file, inner, depth + 1)
        numbers, links = range(first_node, len(self.graph.nodes)), self.graph.links[first_link:]
        if not numbers:
            raise BadInput(f"{file} has no JOB line, so there is nothing to splice.")
        parents, children = ({each for link in links for each in link[side]} for side in (0, 1))
        scope.splices[name] = (
            [number for number in numbers if number not in children],
            [number for number in numbers if number not in parents],
        )

    def _number(self, name: str, scope: _Scope) -> int:
        if (number := self._numbers.get(scope.prefix + name)) is not None:
            return number
        if name in scope.splices:
            raise BadInput(f"{name} is a splice, which only PARENT and CHILD can name.")
        names = [self.graph.nodes[each].name[len(scope.prefix) :] for each in scope.own[:1000]]
        hint = keys.suggestion(name[:255], names) if names else ""
        raise BadInput(f"there is no node {quoted(name)}.{hint}")

    def _set(self, command: str, rest: str, scope: _Scope) -> None:
        name, setting = node_settings.read(command, rest, scope.prefix)
        numbers = scope.own if name.upper() == "ALL_NODES" else [self._number(name, scope)]
        values = rest.count("=") if command == "VARS" else 1
        self._spend(len(numbers) * (values + len(rest) // _CHARACTERS_PER_STEP))
        for number in numbers:
            setting(self.graph.nodes[number])

    def _link(self, words: list[str], scope: _Scope, place: Place) -> None:
        middle = next((n for n, word in enumerate(words) if word.upper() == "CHILD"), 0)
        if not 0 < middle < len(words) - 1:
            raise BadInput("write PARENT NODE... CHILD NODE...")
        parents = self._ends(words[:middle], scope, last=True)
        self.graph.links.append((parents, self._ends(words[middle + 1 :], scope, last=False)))
        self.link_places.append(place)

    def _ends(self, names: list[str], scope: _Scope, *, last: bool) -> list[int]:
        numbers: dict[int, None] = {}
        for name in names:
            own = (
                scope.splices[name][last] if name in scope.splices else [self._number(name, scope)]
            )
            if own == [self.graph.final]:
                raise BadInput(f"{name} is the FINAL node, so it has no parents or children.")
            numbers.update(dict.fromkeys(own))
            self._linked += len(own)
            if self._linked > MAX_LINKED:
                raise BadInput(f"the PARENT lines may name {MAX_LINKED:,} nodes in all.")
        return list(numbers)


def _closer(opener: str) -> str:
    """What ends a submit description that starts so, if one does."""
    return "}" if opener == "{" else f"@{opener[2:]}" if re.fullmatch(r"@=\w+", opener) else ""


def _below(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, path))


def _apply_options(node: Node, words: Iterator[str], folder: str) -> None:
    for word in words:
        if word.upper() in ("NOOP", "DONE"):
            setattr(node, word.lower(), True)
        elif word.upper() == "DIR" and (path := next(words, None)):
            node.folder = _below(folder, path)
        else:
            raise BadInput(
                f"only DIR FOLDER, NOOP and DONE may follow the file, not {quoted(word)}."
            )


def _not_understood(command: str) -> str:
    usage = {
        **dict.fromkeys(("JOB", "NODE", "FINAL"), "NAME FILE [DIR FOLDER] [NOOP] [DONE]"),
        "SUBDAG": "EXTERNAL NAME FILE [DIR FOLDER] [NOOP] [DONE]",
        "SUBMIT-DESCRIPTION": "NAME {",
        "SPLICE": "NAME FILE [DIR FOLDER]",
        "INCLUDE": "FILE",
        "MAXJOBS": "CATEGORY NUMBER",
    }
    if command in usage:
        return f"write {command} {usage[command]}."
    if command in _REFUSED:
        return f"{command} is not supported."
    hint = keys.suggestion(command, [*_OWN, *sorted(node_settings.COMMANDS)])
    return f"{quoted(command)} is not a command of DAG files.{hint}"
