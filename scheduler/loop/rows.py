"""The result of `sql.CLUSTER_STATE`."""

import msgspec
from msgspec import Raw, Struct

from clustermgr.core.needs import Needs
from clustermgr.core.resources import Resources
from clustermgr.core.states import NodeState

Unreadable = dict[int, tuple[int, Exception]]  # by group, with its job cluster


class GroupRow(Struct, array_like=True):
    id: int
    cluster: int
    queue: str
    user: str
    account: str | None
    priority: int
    needs: Needs
    memory_mib: int
    waiting: int
    standby: int
    running: int
    max_running: int | None
    cluster_size: int
    cluster_running: int
    cluster_ended: int
    reason: str
    expected_start: float | None

    @property
    def request(self) -> Resources:
        return Resources(self.needs.cpus, self.memory_mib, self.needs.gpus)


class ContainerRow(Struct, array_like=True, gc=False):
    attempt: int
    group: int
    standby: bool
    cpus: int
    memory_mib: int
    gpus: int
    gpu_indexes: tuple[int, ...]
    gpu_share_mib: int | None
    gpu_fraction: float | None
    started_at: float
    stopping: bool


class NodeRow(Struct, array_like=True):
    id: int
    name: str
    state: NodeState
    retired: bool
    label: str | None
    cpus: int
    memory_mib: int
    gpus: int
    booked_cpus: int
    booked_memory_mib: int
    booked_gpus: int
    facts: Raw
    status: Raw
    withheld_gpus: dict[str, str]
    is_silent: bool
    containers: list[ContainerRow]


class State(Struct):
    horizon: int
    revision: int | None
    groups: list[GroupRow]
    accounts: dict[str, str | None]
    nodes: list[NodeRow]
    decided: list[int]


_STATE = msgspec.json.Decoder(State)
_ID, _CLUSTER, _NEEDS = map(GroupRow.__struct_fields__.index, ("id", "cluster", "needs"))
UNKNOWN_NEEDS = Needs(requeue=False)  # its running jobs are left alone


def decode(text: str) -> tuple[State, Unreadable]:
    """A group whose needs cannot be read gets UNKNOWN_NEEDS, so that it stops no other."""
    try:
        return _STATE.decode(text), {}
    except msgspec.ValidationError:
        state = msgspec.json.decode(text)
    faulty: Unreadable = {}
    for row in state["groups"]:
        try:
            msgspec.convert(row, GroupRow)
        except msgspec.ValidationError as error:
            faulty[row[_ID]], row[_NEEDS] = (row[_CLUSTER], error), UNKNOWN_NEEDS
    return _STATE.decode(msgspec.json.encode(state)), faulty
