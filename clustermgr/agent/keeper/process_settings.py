"""The submitter's umask and soft limits.

posix_spawn cannot set them for the child, and a fork would cost more than a short job. So the
starter takes them on itself, and puts its own back before the next job.
"""

import os
import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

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


@contextmanager
def soft_limits(wanted: dict[str, int], notes: list[str]) -> Iterator[None]:
    """Hold them only while spawning: they could keep the starter from its own work."""
    replaced = []
    try:
        for name, soft in wanted.items():
            if name not in _RESOURCES:
                notes.append(f'The limit "{name}" was not set: this node has none of that name.')
                continue
            ours, hard = resource.getrlimit(_RESOURCES[name])
            if not 0 <= soft <= _LARGEST:
                soft = resource.RLIM_INFINITY
            if hard != resource.RLIM_INFINITY and not 0 <= soft <= hard:
                notes.append(_note_of_lowering(name, soft, hard))
                soft = hard
            if soft != ours:
                replaced.append((_RESOURCES[name], (ours, hard)))
                resource.setrlimit(_RESOURCES[name], (soft, hard))
        yield
    finally:
        for kind, limits in replaced:
            resource.setrlimit(kind, limits)


def _note_of_lowering(name: str, wanted: int, hard: int) -> str:
    unit = _NOT_BYTES.get(name, " bytes")
    had = "unlimited" if wanted == resource.RLIM_INFINITY else f"{wanted:,}{unit}"
    return (
        f"The job's \"{name}\" limit was {hard:,}{unit}, this node's hard limit, and not {had} as "
        "where it was submitted. An administrator can raise the hard limit of the node's agent."
    )
