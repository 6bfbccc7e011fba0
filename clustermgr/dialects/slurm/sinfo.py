"""sinfo: a line for each partition's nodes that are alike in all that is shown."""

import os
import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from clustermgr.client.connection import Connection
from clustermgr.core.errors import BadInput
from clustermgr.dialects.slurm import commands, hostlists, times
from clustermgr.dialects.slurm.arguments import Syntax, items
from clustermgr.dialects.slurm.queries import layouts, partitions
from clustermgr.dialects.slurm.queries.layouts import NULL, Column, Field, always
from clustermgr.dialects.slurm.queries.partitions import Node, Partition

SYNTAX = Syntax(
    "sinfo",
    """a,all M,clusters,cluster= d,dead e,exact o,format= O,Format= hide i,iterate= R,list-reasons
    local l,long noconvert N,Node n,nodes= h,noheader p,partition= r,responding S,sort=
    t,states,state= s,summarize v,verbose federation""",
)
# A # is the width of the longest name.
_FORMATS = {
    "": "%#P %.5a %.10l %.6D %.6t %N",
    "long": "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N",
    "summarize": "%#P %.5a %.10l %.16F %N",
    "Node": "%#N %.6D %.#P %6t",
    "Node long": "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E",
    "list-reasons": "%20E %9u %19H %N",
    "list-reasons long": "%20E %12U %19H %6t %N",
}
_SHORT = {"allocated": "alloc", "mixed": "mix", "draining": "drng", "drained": "drain"}
_SHORT |= {"unknown": "unk"}
_STATE_FILTERS: dict[str, Callable[[Node], bool]] = {
    "idle": lambda node: node.base_state == "idle",
    "allocated": lambda node: node.base_state in ("allocated", "mixed"),
    "mixed": lambda node: node.base_state == "mixed",
    "down": lambda node: node.base_state == "down",
    "unknown": lambda node: node.base_state == "unknown",
    "drain": attrgetter("is_drained"),
    "drained": lambda node: node.state == "drained",
    "draining": lambda node: node.state == "draining",
    "no_respond": attrgetter("is_silent"),
    **dict.fromkeys(
        "completing future fail maint reserved planned cloud reboot powered_down".split(),  # noqa: SIM905
        lambda _: False,
    ),
}


class Line(NamedTuple):
    partition: Partition
    nodes: list[Node]


@dataclass(frozen=True)
class _Same:
    """A value in which the nodes of a line must agree."""

    of: Callable[[Node], Any]

    def __call__(self, line: Line) -> object:
        return self.of(line.nodes[0]) if line.nodes else "n/a"


@dataclass(frozen=True)
class _Least:
    """A size. Unless --exact parts them, nodes that differ in it show the least and a +."""

    of: Callable[[Node], Any]

    def __call__(self, line: Line) -> object:
        sizes = set(map(self.of, line.nodes)) or {0}
        return f"{min(sizes)}+" if len(sizes) > 1 else min(sizes)


@dataclass(frozen=True)
class _OfPartition:
    of: Callable[[Partition], Any]

    def __call__(self, line: Line) -> object:
        return self.of(line.partition)


def _row(name: str) -> Callable[[Node], Any]:
    return lambda node: node.row[name]


def _span(of: Callable[[Node], Any], pattern: str) -> Callable[[Line], str]:
    def value(line: Line) -> str:
        known = sorted(value for value in map(of, line.nodes) if value is not None)
        ends = dict.fromkeys(format(value, pattern) for value in known[:1] + known[-1:])
        return "-".join(ends) or "N/A"

    return value


def _limit(name: str, without: str) -> _OfPartition:
    return _OfPartition(lambda each: times.short(s) if (s := each.queue[name]) else without)


def _node_counts(line: Line) -> list[int]:
    """Allocated, idle, other and all."""
    busy = sum(node.state in ("allocated", "mixed", "draining") for node in line.nodes)
    idle = sum(node.state == "idle" for node in line.nodes)
    return [busy, idle, len(line.nodes) - busy - idle, len(line.nodes)]


def _cpu_counts(line: Line) -> list[int]:
    return [
        sum(kind) for kind in zip((0, 0, 0, 0), *(node.cpus for node in line.nodes), strict=True)
    ]


def _slashed(numbers: list[int]) -> str:
    return "/".join(map(str, numbers))


def _gres_used(node: Node) -> str:
    return f"gpu:{node.row['booked_gpus']}" if node.row["gpus"] else NULL


_features, _reason_by = _Same(attrgetter("features")), _Same(attrgetter("reason_by"))
# The letter for -o, if it has one, and its names for -O. The order is that of %all.
_FIELDS = {
    "a available": Field("AVAIL", _OfPartition(attrgetter("state"))),
    "b features_act": Field("ACTIVE_FEATURES", _features),
    "c cpus": Field("CPUS", _Least(_row("cpus"))),
    "d disk": Field("TMP_DISK", always(0)),
    "e freemem": Field("FREE_MEM", _span(attrgetter("free_mib"), "d")),
    "f features": Field("AVAIL_FEATURES", _features),
    "g groups": Field("GROUPS", always("all")),
    "h oversubscribe": Field("OVERSUBSCRIBE", always("NO")),
    "l time": Field("TIMELIMIT", _limit("max_time_seconds", "infinite")),
    "m memory": Field("MEMORY", _Least(_row("memory_mib"))),
    "n nodehost": Field("HOSTNAMES", _Same(attrgetter("name"))),
    "o nodeaddr": Field("NODE_ADDR", _Same(lambda node: node.row["address"] or node.name)),
    "p prioritytier": Field("PRIO_TIER", always(1)),
    "r root": Field("ROOT", always("no")),
    "s size": Field("JOB_SIZE", always("1-infinite")),
    "t statecompact": Field(
        "STATE", _Same(lambda node: _SHORT.get(node.state, node.state) + "*" * node.is_silent)
    ),
    "u user": Field("USER", _reason_by),
    "v version": Field("VERSION", always(commands.SLURM_VERSION)),
    "w weight": Field("WEIGHT", always(1)),
    "z socketcorethread": Field("S:C:T", lambda line: f"{_Least(_row('cpus'))(line)}:1:1"),
    "A nodeai": Field("NODES(A/I)", lambda line: _slashed(_node_counts(line)[:2])),
    "B maxcpuspernode": Field("MAX_CPUS_PER_NODE", always("UNLIMITED")),
    "C cpusstate": Field("CPUS(A/I/O/T)", lambda line: _slashed(_cpu_counts(line))),
    "D nodes": Field("NODES", lambda line: len(line.nodes)),
    "E reason": Field("REASON", _Same(lambda node: node.reason or "none")),
    "F nodeaiot": Field("NODES(A/I/O/T)", lambda line: _slashed(_node_counts(line))),
    "G gres": Field("GRES", _Same(attrgetter("gres"))),
    "H timestamp": Field("TIMESTAMP", _Same(lambda node: times.moment(node.reason_at))),
    "I priorityjobfactor": Field("PRIO_JOB_FACTOR", always(1)),
    "L defaulttime": Field("DEFAULTTIME", _limit("default_time_seconds", "n/a")),
    "M preemptmode": Field("PREEMPT_MODE", always("REQUEUE")),
    "N nodelist": Field("NODELIST", lambda line: hostlists.compress(n.name for n in line.nodes)),
    "O cpusload": Field("CPU_LOAD", _span(_row("cpus_used"), ".2f")),
    "P partition": Field("PARTITION", _OfPartition(lambda p: p.name + "*" * p.is_default)),
    "R partitionname": Field("PARTITION", _OfPartition(attrgetter("name"))),
    "S allocnodes": Field("ALLOCNODES", always("all")),
    "T statelong": Field("STATE", _Same(lambda node: node.state + "*" * node.is_silent)),
    "U userlong": Field("USER", _reason_by),
    "V cluster": Field("CLUSTER", always("N/A")),
    "X sockets": Field("SOCKETS", _Least(_row("cpus"))),
    "Y cores": Field("CORES", always(1)),
    "Z threads": Field("THREADS", always(1)),
    "allocmem": Field("ALLOCMEM", _Same(_row("booked_memory_mib"))),
    "gresused": Field("GRES_USED", _Same(_gres_used)),
    "statecomplete": Field("STATECOMPLETE", _Same(lambda n: "+".join([n.base_state, *n.flags]))),
}
_BY_LETTER, _BY_NAME = layouts.by_letter_and_name(_FIELDS)
_ORDER_OF_STATES = ("down", "unknown", "draining", "drained", "mixed", "allocated", "idle")


def main(arguments: list[str]) -> int:
    flags, words = SYNTAX.read(arguments, mixed=True)
    if words:
        raise BadInput(f"Unrecognized option: {words[0]}")
    variables = {name: os.environ.get(f"SINFO_{name.upper()}") for name in ("partition", "sort")}
    options = {name: value for name, value in variables.items() if value} | flags
    connection, wanted = Connection.configured(), _node_filter(options)

    def show() -> None:
        found = partitions.read(connection, partitions.read_nodes(connection))
        if "partition" in options:
            found = [each for each in found if each.name in items(options["partition"])]
        columns = _columns(options, found)
        lines = _lines(found, wanted, columns, options)
        if {"long", "iterate"} & options.keys() and "noheader" not in options:
            print(time.ctime())
        layouts.print_table(columns, _in_order(lines, options), header="noheader" not in options)

    return commands.repeat(show, options.get("iterate"))


def _node_filter(options: Mapping[str, str]) -> Callable[[Node], bool]:
    text = options.get("states") or ("down,drain" if "list-reasons" in options else "")
    states = []
    for word in items(text.lower().replace("&", ",")) if text.lower() != "all" else ():
        word = {short: name for name, short in _SHORT.items() if short != "drain"}.get(word, word)
        if not (name := next((name for name in _STATE_FILTERS if name.startswith(word)), None)):
            commands.complain("sinfo", f'Bad state string: "{word}"')
            raise BadInput(f"valid states: {','.join(_STATE_FILTERS)}")
        states.append(_STATE_FILTERS[name])
    names = set(hostlists.expand(options["nodes"])) if "nodes" in options else None
    combined = all if "&" in text or not states else any
    return lambda node: (
        combined(is_in(node) for is_in in states)
        and (names is None or node.name in names)
        and ("responding" if node.is_silent else "dead") not in options
    )


def _columns(options: Mapping[str, str], found: list[Partition]) -> list[Column]:
    def complain(field: str) -> None:
        commands.complain("sinfo", f"Invalid node format specification: {field}")

    if options.get("Format") and not options.get("format"):
        return layouts.by_names(options["Format"], _BY_NAME, complain)
    kind = next((name for name in ("summarize", "Node", "list-reasons") if name in options), "")
    longer = f"{kind} long".strip()
    layout = longer if "long" in options and longer in _FORMATS else kind
    usual = _FORMATS[layout] if layout else os.environ.get("SINFO_FORMAT") or _FORMATS[""]
    widths = {
        "P": max([9, *(len(each.name) + each.is_default for each in found)]),
        "N": max([8, *(len(node.name) for each in found for node in each.nodes)]),
    }
    text = re.sub("#(?=([PN]))", lambda m: str(widths[m[1]]), options.get("format") or usual)
    return layouts.by_letters(text, _BY_LETTER, complain)


def _lines(
    found: list[Partition],
    wanted: Callable[[Node], bool],
    columns: list[Column],
    options: Mapping[str, str],
) -> list[Line]:
    if "Node" in options:
        return [Line(each, [node]) for each in found for node in each.nodes if wanted(node)]
    values = [column.field.value for column in columns]
    parting = (_Same, _Least) if "exact" in options else (_Same,)
    of_node = [value.of for value in values if isinstance(value, parting)]
    of_partition = [value.of for value in values if isinstance(value, _OfPartition)]
    alike: dict[object, tuple[Partition, dict[str, Node]]] = {}
    for each in found:
        shared, nodes = tuple(of(each) for of in of_partition), list(filter(wanted, each.nodes))
        for node in nodes:
            key = shared, *(of(node) for of in of_node)
            alike.setdefault(key, (each, {}))[1][node.name] = node
        if not nodes and any(column.field.title == "PARTITION" for column in columns):
            alike[shared] = each, {}
    return [
        Line(each, [nodes[name] for name in hostlists.in_order(nodes)])
        for each, nodes in alike.values()
    ]


def _in_order(lines: list[Line], options: Mapping[str, str]) -> list[Line]:
    """By default, by partition as they are listed and then by state."""
    names = hostlists.in_order({node.name for line in lines for node in line.nodes})
    nodes = {name: at for at, name in enumerate(names)}
    places = {each: at for at, each in enumerate(dict.fromkeys(line.partition for line in lines))}
    keys: dict[str, Callable[[Line], Any]] = {
        "#P": lambda line: places[line.partition],
        "N": lambda line: [nodes[node.name] for node in line.nodes[:1]],
        "t": lambda line: [-_ORDER_OF_STATES.index(node.state) for node in line.nodes[:1]],
        "c": lambda line: min((node.row["cpus"] for node in line.nodes), default=0),
        "m": lambda line: min((node.row["memory_mib"] for node in line.nodes), default=0),
        "e": lambda line: min((node.free_mib or 0 for node in line.nodes), default=0),
        "O": lambda line: min((node.row["cpus_used"] or 0 for node in line.nodes), default=0),
        "D": lambda line: len(line.nodes),
    }
    for key in reversed(items(options.get("sort") or ("N" if "Node" in options else "#P,-t"))):
        name = key.lstrip("+-")
        if name in keys:
            lines.sort(key=keys[name], reverse=key[0] == "-")
        elif field := _BY_LETTER.get(name):
            lines.sort(key=lambda line: str(field.value(line)), reverse=key[0] == "-")
    return lines
