"""The checks of the cluster's GPUs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from clustermgr.core import gpu_isolation
from clustermgr.launcher.doctor.findings import Finding, ok, some, warning
from jobs.models import JobGroup
from nodes.models import Node

ADVICE = re.compile("`clustermgr queues settings --keep-per-gpu [^`]+`")


def check(rows: Sequence[Node]) -> Iterator[Finding]:
    with_cards = [node for node in rows if node.gpus and node.facts and node.facts.gpus]
    if with_cards:
        yield from isolation(with_cards)
        yield from faults(with_cards)
        yield from stranded()


def isolation(rows: Sequence[Node]) -> Iterator[Finding]:
    alike = defaultdict(list)
    for node in rows:
        if node.facts and (weakness := gpu_isolation.weakness(node.facts)):
            alike[weakness].append(node)
    for weakness, nodes in alike.items():
        yield warning("isolation", f"{some(nodes)}: {weakness.text}", weakness.remedy)
    if not alike:
        yield ok("isolation", f"{some(rows)}: {gpu_isolation.HOLDS}")


def faults(rows: Sequence[Node]) -> Iterator[Finding]:
    cards = [
        f"GPU {use.index} of {node}" for node in rows for use in node.status.gpus if use.problem
    ]
    if cards:
        fix = "`clustermgr nodes` gives the driver's answer."
        yield warning("GPUs", f"No work goes to the faulty {some(cards)}.", fix)


def stranded() -> Iterator[Finding]:
    """The scheduler advises the setting in the reason of a job that it would have helped."""
    groups = JobGroup.objects.filter(waiting__gt=0, reason__regex=ADVICE.pattern)
    reasons = dict(groups.order_by("cluster").values_list("cluster", "reason"))
    if reasons:
        waiting = f"job cluster{'s' * (len(reasons) > 1)} {some(list(reasons))}"
        text = f"GPUs are free, but jobs that need none fill their nodes and hold up {waiting}."
        yield warning("GPUs", text, f"Run {ADVICE.findall(reasons[min(reasons)])[0]}.")
