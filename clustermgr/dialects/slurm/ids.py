"""Slurm's job ids: 12, 12_3, 12_[1-4,9], 12.batch, and the number in SLURM_JOB_ID."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from clustermgr.core.errors import BadInput
from clustermgr.core.ids import runs
from clustermgr.core.specs import MAX_JOBS
from clustermgr.dialects.slurm import stored

_SPAN = r"[0-9]{1,9}(?:-[0-9]{1,9}(?::[1-9][0-9]{0,8})?)?"
_ID = re.compile(
    rf"([0-9]{{1,18}})(?:_(?:({_SPAN})|\[({_SPAN}(?:,{_SPAN})*)(?:%[0-9]+)?\]|\*))?(?:\.(\w+))?"
)
_WORD = re.compile(r"(?:[^\s,\[]|\[[^\[\]]*\]|\[)+")
_FEWEST_FOR_A_STEP = 11


class Id(NamedTuple):
    text: str
    cluster: int
    tasks: frozenset[int] | None = None  # array indexes
    number: int | None = None  # ours for the job, as SLURM_JOB_ID holds it
    step: str | None = None

    @property
    def is_whole(self) -> bool:
        return self.tasks is None and self.number is None


class InvalidId(BadInput):
    def __init__(self, text: str) -> None:
        super().__init__(f"Invalid job id {text}")
        self.text = text


def parse(*lists: str) -> list[Id]:
    """Each may name several, with commas or blanks between."""
    found, tasks = [], 0
    for word in _WORD.findall(" ".join(lists)):
        found.append(_parse(word))
        if (tasks := tasks + len(found[-1].tasks or ())) > MAX_JOBS:
            raise BadInput(f"The ids may list {MAX_JOBS:,} array tasks in all. Name whole arrays.")
    return found


def _parse(text: str) -> Id:
    if not (match := _ID.fullmatch(text)):
        raise InvalidId(text)
    cluster, index = stored.split_job_id(int(match[1]))
    if not (listed := match[2] or match[3]):
        return Id(text, cluster, None, index, match[4])
    spans = [_span(*map(int, re.split("[-:]", span))) for span in listed.split(",")]
    if not all(spans) or sum(map(len, spans)) > MAX_JOBS:
        raise InvalidId(text)
    return Id(text, cluster, frozenset().union(*spans), None, match[4])


def _span(first: int, last: int | None = None, step: int = 1) -> range:
    return range(first, (first if last is None else last) + 1, step)


def task_list(tasks: Sequence[int]) -> str:
    """Ascending array indexes, as in 1-3,7 or 0-40:2."""
    if len(tasks) >= _FEWEST_FOR_A_STEP and (step := tasks[1] - tasks[0]) > 1:
        evenly = range(tasks[0], tasks[-1] + 1, step)
        if len(evenly) == len(tasks) and list(evenly) == list(tasks):
            return f"{tasks[0]}-{tasks[-1]}:{step}"
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in runs(tasks))
