"""The submitter's umask and soft limits.

posix_spawn cannot set them for the child, and a fork would cost more than a short job. So the
starter takes them on itself, and puts its own back before the next job.
"""

import os
import resource
from contextlib import ExitStack
from functools import cache

from clustermgr.agent.keeper.wire import Program

_RESOURCES = {
    name.removeprefix("RLIMIT_").lower(): getattr(resource, name)
    for name in dir(resource)
    if name.startswith("RLIMIT_")
}
_NOT_BYTES = {"cpu": " seconds", "rttime": " microseconds"} | dict.fromkeys(
    ("nofile", "nproc", "sigpending", "nice", "rtprio"), ""
)
_LARGEST = 2**63 - 1


def take_umask(program: Program, undo: ExitStack) -> None:
    if program.umask is not None:
        undo.callback(os.umask, os.umask(program.umask))


def take_limits(wanted: dict[str, int], notes: list[str]) -> list[str]:
    """Returns those to give back after spawning: they could keep the starter from its own work."""
    changes = {}
    for name, soft in wanted.items():
        if name not in _RESOURCES:
            notes.append(f'The limit "{name}" was not set: this node has none of that name.')
            continue
        ours, hard = _own_limit(name)
        if soft == ours:
            continue
        if not 0 <= soft <= _LARGEST:
            soft = resource.RLIM_INFINITY
        if hard != resource.RLIM_INFINITY and not 0 <= soft <= hard:
            notes.append(_note_of_lowering(name, soft, hard))
            soft = hard
        changes[name] = (soft, hard)
    taken = list(changes)
    for name in taken:
        resource.setrlimit(_RESOURCES[name], changes[name])
    return taken


def give_back_limits(taken: list[str]) -> None:
    for name in taken:
        resource.setrlimit(_RESOURCES[name], _own_limit(name))


@cache
def _own_limit(name: str) -> tuple[int, int]:
    return resource.getrlimit(_RESOURCES[name])


def _note_of_lowering(name: str, wanted: int, hard: int) -> str:
    unit = _NOT_BYTES.get(name, " bytes")
    had = "unlimited" if wanted == resource.RLIM_INFINITY else f"{wanted:,}{unit}"
    return (
        f"The job's \"{name}\" limit was {hard:,}{unit}, this node's hard limit, and not {had} as "
        "where it was submitted. An administrator can raise the hard limit of the node's agent."
    )
