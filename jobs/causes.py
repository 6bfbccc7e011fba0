"""The causes that failed jobs are grouped by, and what to do about each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Q

from clustermgr.core.errors import BadInput
from clustermgr.core.states import Ending, State
from clustermgr.core.units import format_duration, format_size
from jobs.models import JobGroup
from nodes.models import Node

_EXIT = re.compile(r"(exit|signal)-(-?[0-9]{1,9})")
_ENDINGS = {ending.replace("_", "-"): ending for ending in Ending if ending is not Ending.EXITED}


def key_of(ending: str, exit_code: int | None, signal: int | None) -> str:
    """A word for a command line."""
    if ending != Ending.EXITED:
        return ending.replace("_", "-")
    return f"signal-{signal}" if signal else f"exit-{exit_code or 0}"


def condition(key: str) -> Q:
    """Selects the failed jobs that `key_of` gives this key."""
    if key in _ENDINGS:
        return Q(state=State.FAILED, ending=_ENDINGS[key])
    if not (match := _EXIT.fullmatch(key)):
        raise BadInput(
            f'"{key}" is not a cause of failure. Give one such as exit-1, signal-9, '
            "out-of-memory, out-of-time, cannot-start, transfer-failed or lost.",
            field="cause",
        )
    exited, number = Q(state=State.FAILED, ending=Ending.EXITED), int(match[2])
    if match[1] == "signal":
        return exited & Q(signal=number)
    code = Q(exit_code=number) if number else Q(exit_code=0) | Q(exit_code=None)
    return exited & code & (Q(signal=None) | Q(signal=0))


class Advice(NamedTuple):
    text: str
    # What it says to ask for.
    memory_mib: int | None = None
    time_limit_seconds: int | None = None


class Had(NamedTuple):
    """The most that any of some jobs asked for, or else reached."""

    memory_mib: int
    seconds: float
    gpu_memory_mib: int


def had_by(groups: Sequence[JobGroup], peak_mib: int, gpu_peak_mib: int, longest: float) -> Had:
    def most(need: str) -> int:
        return max(getattr(group.needs, need) or 0 for group in groups)

    memory_mib = max(peak_mib, *(group.memory_mib for group in groups))
    gpu_mib = max(gpu_peak_mib, most("gpu_share_mib"))
    return Had(memory_mib, most("time_limit_seconds") or longest, gpu_mib)


def advice(ending: str, jobs: str, example: str, had: Had) -> Advice:
    """For the failed jobs that `retry JOBS` names."""
    retry = f"clustermgr retry {jobs}"
    match ending:
        case Ending.OUT_OF_MEMORY:
            if (mib := more_memory(had.memory_mib)) <= had.memory_mib:
                return Advice(f"No node has more than {format_size(mib)}, so it must use less.")
            return Advice(f"Give it more: `{retry} --memory {spelt(mib)}`.", memory_mib=mib)
        case Ending.OUT_OF_DISK:  # it was stopped while writing, so no size can be told
            return Advice(f"Give it more than that: `{retry} --disk SIZE`.")
        case Ending.OUT_OF_GPU_MEMORY if had.gpu_memory_mib:
            return Advice(f"Give it more: `{retry} {more_gpu_memory(had.gpu_memory_mib)}`.")
        case Ending.OUT_OF_TIME:
            longer = max(2 * round(had.seconds), 1)
            text = format_duration(longer).replace(" ", "")
            return Advice(f"Give it longer: `{retry} --time {text}`.", time_limit_seconds=longer)
        case Ending.EXITED:
            logs = f"clustermgr logs --stderr {example}"
            return Advice(f"Read `{logs}`, fix the cause, then `{retry}`.")
        case Ending.CANNOT_START | Ending.TRANSFER_FAILED:
            return Advice(f"Check the paths that it names, then `{retry}` or submit it again.")
    return Advice(f"Run it again with `{retry}`.")


def more_memory(had_mib: int) -> int:
    """Twice as much, unless a retry with that would be refused because no node has it."""
    mib = _rounded(2 * had_mib)
    sizes = Node.objects.filter(retired=False).values_list("memory_mib", flat=True)
    return min(mib, sizes.order_by("-memory_mib").first() or mib)


def more_gpu_memory(had_mib: int) -> str:
    """The option for a quarter more, or for a whole GPU where no card could give that."""
    mib = _rounded(had_mib * 5 // 4 + 1)
    cards = Node.objects.filter(retired=False, gpus__gt=0).values_list(
        "facts_json__gpus", flat=True
    )
    if any(card.get("memory_mib", 0) >= mib for own in cards.distinct() for card in own or ()):
        return f"--gpu-share {spelt(mib)}"
    return "--gpus 1"


def _rounded(mib: int) -> int:
    return -(-mib // 1024) * 1024 if mib >= 1024 else mib


def spelt(mib: int) -> str:
    """As an option takes it."""
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"
