"""The pool as one node: its size, its machines and its health."""

import getpass

from msgspec import Struct

from clustermgr.agent.htcondor.pool import Pool, PoolError, Slots
from clustermgr.core.abilities import Ability
from clustermgr.core.messages import NodeFacts, NodeStatus
from clustermgr.core.resources import Resources
from clustermgr.core.sharing import Sharing
from clustermgr.core.version import VERSION

MACHINES_LISTED = 1000
# Named one by one: a new ability is not the pool's until its scripts have it.
ABILITIES = (
    *(Ability.LITERAL_TEXT, Ability.OUTPUT_MODE, Ability.PROCESS_SETTINGS),
    *(Ability.RETURN_FOLDERS, Ability.SENT_STDIN, Ability.STOP_SIGNALS),
    Ability.DISK_LIMIT,  # it is given request_disk, and has its own rules
)


class PoolOptions(Struct, kw_only=True):
    schedd: str | None
    label: str
    depth: int
    # Caps on the node's size
    cpus: int | None
    memory_mib: int | None
    gpus: int | None
    shared_paths: tuple[str, ...]


class PoolNode:
    def __init__(self, pool: Pool, options: PoolOptions) -> None:
        self._pool, self._options = pool, options
        self._slots = Slots([], Resources())  # the last that the collector told of
        self._problem = ""

    def facts(self) -> NodeFacts:
        try:
            self._slots, self._problem = self._pool.slots(), ""
        except PoolError as error:
            self._problem = str(error)
        options = self._options
        # A slot that frees must find its next job already in the pool's queue, or it idles.
        size = sum((each.capacity for each in self._slots.machines), Resources()) * options.depth
        caps = (options.cpus, options.memory_mib, options.gpus)
        whole = (size.cpus, size.memory_mib, size.gpus)
        return NodeFacts(
            agent_version=VERSION,
            boot_id="",
            capacity=Resources(
                *(n if cap is None else min(n, cap) for n, cap in zip(whole, caps, strict=True))
            ),
            largest=self._slots.largest,
            sharing=Sharing(paths=options.shared_paths),
            account=getpass.getuser(),
            shared_account=True,
            runs_images=True,
            enforcement="HTCondor",
            pool=True,
            label=options.label,
            abilities=sorted(ABILITIES),
        )

    def status(self, problem: str) -> NodeStatus:
        empty = "" if self._slots.machines else "The pool has no slots."
        return NodeStatus(
            problem=self._problem or problem or empty,
            machines=self._slots.machines[:MACHINES_LISTED],
        )
