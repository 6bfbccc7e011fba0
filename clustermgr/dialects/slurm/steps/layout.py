"""From a step's options, and its job's where it gives none, to how many tasks run on each node."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

from clustermgr.core.errors import BadInput, Refused
from clustermgr.dialects.slurm import hostlists
from clustermgr.dialects.slurm.steps.allocation import Allocation
from clustermgr.dialects.slurm.submitting import amounts
from clustermgr.dialects.slurm.submitting.amounts import Options

_FROM_THE_JOB = {
    "SLURM_NTASKS": "ntasks",
    "SLURM_NTASKS_PER_NODE": "ntasks-per-node",
    "SLURM_GPUS_PER_TASK": "gpus-per-task",
    "SLURM_CPUS_PER_TASK": "cpus-per-task",
    "SRUN_CPUS_PER_TASK": "cpus-per-task",
}


class Share(NamedTuple):
    """What a step has on one node."""

    tasks: list[int]
    cpus: int
    gpus: int  # 0: it sees all of the job's, and keeps none from other steps


class Layout(NamedTuple):
    shares: list[Share]
    required: list[int]  # ranks that must be among its nodes
    optional: list[int]  # those to choose the rest from
    gpus_per_task: int
    threads: int  # for each task

    @property
    def size(self) -> int:
        return sum(len(share.tasks) for share in self.shares)


def work_out(
    options: Options, job: Allocation, env: Mapping[str, str], names: Callable[[], list[str]]
) -> Layout:
    """`names` gives the nodes' own, and is asked only about one that the job's hosts lack."""
    of_job = {option: env[name] for name, option in _FROM_THE_JOB.items() if env.get(name)}
    required, optional = _candidates(options, job, names)
    tasks, nodes = _tasks_and_nodes(options, of_job, len(required), len(required + optional))
    if nodes > len(required + optional):
        raise Refused(f"Only allocated {len(required + optional)} nodes asked for {nodes}")
    if nodes < len(required):
        required, optional = [], required
    counts = amounts.spread(tasks, nodes)
    # A job's --cpus-per-task gives way to a step that has more tasks than were planned.
    fair = max(job.cpus // counts[0], 1)
    planned = min(amounts.count(of_job, "cpus-per-task") or 0, fair)
    per_task = amounts.count(options, "cpus-per-task") or planned
    gpus = amounts.gpus_in(options if amounts.last_of(options, *amounts.GPU_OPTIONS) else of_job)
    shares = [
        Share(numbers, len(numbers) * (per_task or 1), gpus.on_a_node(nodes, len(numbers)))
        for numbers in _numbered(counts, options.get("distribution", "").startswith("cyclic"))
    ]
    if "overcommit" in options:
        shares = [share._replace(cpus=min(share.cpus, job.cpus)) for share in shares]
    failure = f"Unable to create step for job {job.slurm_id}"
    if shares[0].cpus > job.cpus:
        raise Refused(f"{failure}: More processors requested than permitted")
    if shares[0].gpus > job.gpus:
        raise Refused(f"{failure}: Invalid generic resource (gres) specification")
    per_gpu_task = gpus.number if gpus.option == "gpus-per-task" else 0
    return Layout(shares, required, optional, per_gpu_task, per_task or fair)


def _candidates(
    options: Options, job: Allocation, names: Callable[[], list[str]]
) -> tuple[list[int], list[int]]:
    def rank_of(name: str) -> int | None:
        known = job.hosts if name in job.hosts else names()
        return known.index(name) if name in known else None

    required = []
    for name in dict.fromkeys(hostlists.expand(options.get("nodelist", ""))):
        if (rank := rank_of(name)) is None:
            raise BadInput(
                f"Unable to create step for job {job.slurm_id}: {name} is not one of its nodes."
            )
        required.append(rank)
    left_out = {*required, *map(rank_of, hostlists.expand(options.get("exclude", "")))}
    first = 0 if options.get("relative", "0") == "0" else amounts.count(options, "relative") or 0
    return required, [rank for rank in range(first, len(job.hosts)) if rank not in left_out]


def _tasks_and_nodes(options: Options, of_job: Options, listed: int, most: int) -> tuple[int, int]:
    tasks, per_node = amounts.count(options, "ntasks"), amounts.count(options, "ntasks-per-node")
    nodes = amounts.fewest_nodes(options) or listed
    if tasks:
        nodes = nodes or (math.ceil(tasks / per_node) if per_node else max(most, 1))
        return tasks, min(nodes, tasks)
    if nodes or "ntasks" not in of_job:
        per_node = per_node or amounts.count(of_job, "ntasks-per-node")
    nodes = nodes or max(most, 1)
    tasks = nodes * per_node if per_node else amounts.count(of_job, "ntasks") or nodes
    return tasks, min(nodes, tasks)


def _numbered(counts: list[int], is_cyclic: bool) -> list[list[int]]:
    if is_cyclic:
        return [list(range(node, sum(counts), len(counts))) for node in range(len(counts))]
    numbers = iter(range(sum(counts)))
    return [[next(numbers) for _ in range(count)] for count in counts]
