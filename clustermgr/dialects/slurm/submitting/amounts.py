"""From Slurm's nodes, tasks, CPUs, GPUs and memory to what each node of a job books."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from clustermgr.core.errors import BadInput, Refused

NO_SUCH_NODES = "Requested node configuration is not available"
_SIZE = re.compile(r"([0-9]{1,12})(?:([KMGT])B?)?", re.IGNORECASE)
_MIB_PER_UNIT = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2}
# Each asks for GPUs, as [TYPE:]COUNT.
GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
SHARD_MIB = 1024

Options = Mapping[str, str]
Nodes = Callable[[], Sequence[Mapping[str, Any]]]  # asked only if the answer depends on them


@dataclass
class Amounts:
    nodes: int
    tasks: int
    cpus: int
    gpus: int
    gpu_model: str | None
    shards: int
    memory_mib: int | None = None
    whole_node: bool = False  # it must have exactly `cpus`


class Gpus(NamedTuple):
    option: str = ""  # the one that counts
    model: str | None = None
    number: int = 0
    shards: int = 0

    def on_a_node(self, nodes: int, tasks_there: int) -> int:
        if self.option == "gpus":
            return math.ceil(self.number / nodes)
        return self.number * (tasks_there if self.option == "gpus-per-task" else 1)


def count(options: Options, name: str, most: int = 100_000) -> int | None:
    if (text := options.get(name)) is None:
        return None
    if not (re.fullmatch("[0-9]{1,9}", text) and 1 <= int(text) <= most):
        raise BadInput(f'Invalid numeric value "{text}" for --{name}. Give 1 to {most:,}.')
    return int(text)


def size_mib(options: Options, name: str) -> int:
    if not (size := _SIZE.fullmatch(options[name])):
        raise BadInput(f"Invalid --{name} specification. Give a whole number with K, M, G or T.")
    return math.ceil(int(size[1]) * _MIB_PER_UNIT[(size[2] or "M").upper()])


def last_of(options: Options, *names: str) -> str | None:
    return next((name for name in reversed(list(options)) if name in names), None)


def counts_tasks(options: Options) -> bool:
    return bool({"ntasks", "ntasks-per-node", "ntasks-per-gpu"} & options.keys())


def spread(tasks: int, nodes: int) -> list[int]:
    each, extra = divmod(tasks, nodes)
    return [each + (node < extra) for node in range(nodes)]


def work_out(options: Options, listed_nodes: int, nodes_there: Nodes) -> Amounts:
    per_task = count(options, "cpus-per-task") or 1
    asked = gpus_in(options)
    tasks, per_node = count(options, "ntasks"), count(options, "ntasks-per-node")
    nodes = fewest_nodes(options) or listed_nodes
    if not nodes and tasks and per_node:
        nodes = math.ceil(tasks / per_node)
    elif not nodes:
        is_for_all = asked.option in ("gpus", "gpus-per-task")
        all_gpus = asked.on_a_node(1, tasks or 1) if is_for_all else 0
        nodes = _nodes_for(tasks or 1, per_task, all_gpus, nodes_there)
    nodes = min(nodes, tasks or nodes)  # as in Slurm, no node goes without a task
    if tasks and per_node and tasks > nodes * per_node:
        raise BadInput(f"{tasks} tasks do not fit {nodes} nodes with --ntasks-per-node={per_node}.")
    if per_gpu := count(options, "ntasks-per-gpu"):
        per_node = per_gpu * max(asked.on_a_node(nodes, 1), 1)
    tasks = tasks or nodes * (per_node or 1)
    per_node = math.ceil(tasks / nodes)
    gpus = asked.on_a_node(nodes, per_node)
    cpus = max(
        per_node * per_task,
        gpus * (count(options, "cpus-per-gpu") or 0),
        count(options, "mincpus") or 0,
    )
    amounts = Amounts(nodes, tasks, cpus, gpus, asked.model, asked.shards)
    memory = last_of(options, *MEMORY_OPTIONS)
    if memory == "mem-per-gpu" and not gpus:
        raise BadInput("--mem-per-gpu needs GPUs, and none are asked for.")
    if memory:
        times = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}[memory]
        amounts.memory_mib = size_mib(options, memory) * times
    if "exclusive" in options or amounts.memory_mib == 0:
        _take_whole(amounts, nodes_there(), cpus="exclusive" in options)
    return amounts


def fewest_nodes(options: Options) -> int:
    """Of a range such as 2-4, we take the least."""
    fewest = {"nodes": options["nodes"].partition("-")[0]} if "nodes" in options else {}
    return count(fewest, "nodes", 1000) or 0


def _nodes_for(tasks: int, cpus_per_task: int, gpus: int, nodes_there: Nodes) -> int:
    if tasks == 1:
        return 1
    holds = max((node["cpus"] // cpus_per_task for node in nodes_there()), default=0)
    most_gpus = max((node["gpus"] for node in nodes_there()), default=0)
    return max(math.ceil(tasks / (holds or tasks)), math.ceil(gpus / (most_gpus or gpus or 1)))


def gpus_in(options: Options) -> Gpus:
    given = {name: text for name, text in options.items() if text.lower() not in ("", "none")}
    if not (option := last_of(given, *GPU_OPTIONS)):
        return Gpus()
    text = given[option].removeprefix("gres:").removeprefix("gres/")
    parts = text.split(":")
    kind = parts.pop(0) if option == "gres" or parts[0] == "gpu" else "gpu"
    if "," in text or kind not in ("gpu", "shard"):
        raise BadInput(f"--{option}={text} is not supported. Ask for one kind of gpu or shard.")
    number = int(parts.pop()) if parts and re.fullmatch("[0-9]{1,4}", parts[-1]) else 1
    if parts[1:] or parts == [""]:
        raise BadInput(f"Invalid generic resource (gres) specification: --{option}={text}")
    model = parts[0] if parts and number else None
    return Gpus(option, model, number) if kind == "gpu" else Gpus(option, model, shards=number)


def fitting(amounts: Amounts, nodes: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    gpus = amounts.gpus or bool(amounts.shards)
    asked = {"cpus": amounts.cpus, "gpus": gpus, "memory_mib": amounts.memory_mib or 0}
    return [node for node in nodes if all(node[name] >= least for name, least in asked.items())]


def _take_whole(amounts: Amounts, nodes: Sequence[Mapping[str, Any]], *, cpus: bool) -> None:
    """A job has one size, so it gets that of the commonest kind of node that fits."""
    large_enough = fitting(amounts, [node for node in nodes if not node["pool"]])
    if not large_enough:
        raise Refused(NO_SUCH_NODES)
    size = Counter(node["cpus"] for node in large_enough).most_common(1)[0][0]
    if amounts.memory_mib == 0:
        alike = (node for node in large_enough if node["cpus"] == size)
        amounts.memory_mib = min(node["memory_mib"] for node in alike)
    if cpus:
        amounts.cpus, amounts.whole_node = size, True
