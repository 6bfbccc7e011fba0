"""Our nodes as Slurm would speak of them, and our queues and labels as its partitions."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from clustermgr.client.connection import Connection, Row
from clustermgr.core.states import NodeState
from clustermgr.dialects.slurm import hostlists
from clustermgr.dialects.slurm.queries.layouts import NULL
from clustermgr.dialects.slurm.records import printable

_PAGE_SIZE = 10_000
_DOWN = {NodeState.LOST: "Not responding", NodeState.SHUTDOWN: "Shut down"}
_DOWN |= {NodeState.REBOOTED: "Node unexpectedly rebooted"}
_DRAINING = (NodeState.UNHEALTHY, NodeState.DECOMMISSIONING, NodeState.DECOMMISSIONED)


class Node:
    def __init__(self, row: Row) -> None:
        self.row, self.name = row, row["name"]
        self.is_drained = row["state"] in _DRAINING or bool(row["set_aside_until"])
        self.is_silent = bool(row["silent_since"]) or row["state"] == NodeState.LOST

    @cached_property
    def base_state(self) -> str:
        row = self.row
        if row["state"] in _DOWN or row["state"] == NodeState.NEW:
            return "down" if row["state"] in _DOWN else "unknown"
        if not row["booked_cpus"]:
            return "idle"
        return "allocated" if row["booked_cpus"] >= row["cpus"] else "mixed"

    @cached_property
    def state(self) -> str:
        if not self.is_drained:
            return self.base_state
        return "draining" if self.row["booked_cpus"] else "drained"

    @property
    def flags(self) -> list[str]:
        return ["drain"] * self.is_drained + ["not_responding"] * self.is_silent

    @property
    def is_available(self) -> bool:
        return self.state in ("idle", "mixed", "allocated")

    @property
    def cpus(self) -> tuple[int, int, int, int]:
        """Allocated, idle, other and all."""
        booked, total = self.row["booked_cpus"], self.row["cpus"]
        rest = max(total - booked, 0)
        return booked, rest * self.is_available, rest * (not self.is_available), total

    @property
    def free_mib(self) -> int | None:
        used = self.row["memory_used_mib"]
        return None if used is None else max(self.row["memory_mib"] - used, 0)

    @property
    def reason(self) -> str:
        row = self.row
        if not self.is_drained:
            return _DOWN.get(row["state"], "")
        said = row["drain_reason"] or row["health_report"] or row["set_aside_reason"]
        return printable(said or "Drained")

    @property
    def reason_at(self) -> float | None:
        at = self.row["drained_at"] or self.row["state_since"]
        return datetime.fromisoformat(at).timestamp() if self.reason and at else None

    @property
    def reason_by(self) -> str:
        return self.row["drained_by"] or ("slurm" if self.reason else "Unknown")

    @property
    def features(self) -> str:
        """--constraint also matches true attributes, of which every machine has a dozen."""
        attributes = self.row["attributes"] or {}
        listed = next((v for name, v in attributes.items() if name.lower() == "features"), "")
        return printable(",".join(str(listed).replace(",", " ").split())) or NULL

    @property
    def gres(self) -> str:
        models = Counter(_gpu_type(card.get("model", "")) for card in self.row["cards"] or ())
        if models.total() != self.row["gpus"]:
            models = Counter({"": self.row["gpus"]})
        kinds = (["gpu", model, str(count)] for model, count in models.items() if count)
        return ",".join(":".join(filter(None, kind)) for kind in kinds) or NULL


def _gpu_type(model: str) -> str:
    """A word that --gres finds the model by: a100 for NVIDIA A100-SXM4-40GB."""
    words = printable(model).lower().replace("-", " ").split() or [""]
    return next((word for word in words if any(map(str.isdigit, word))), words[-1])


@dataclass(eq=False)
class Partition:
    name: str
    queue: Row  # where its jobs wait
    nodes: list[Node]
    is_default: bool = False

    @property
    def state(self) -> str:
        if self.queue["scheduler"] == "none":
            return "down"
        return "up" if self.queue["state"] == "RUNNING" else "drain"


def read_nodes(connection: Connection) -> list[Node]:
    rows = {row["name"]: row for row in connection.listing("nodes/", page_size=_PAGE_SIZE)}
    connection.require_current("Slurm's commands")
    return [Node(rows[name]) for name in hostlists.in_order(rows)]


def read(connection: Connection, nodes: list[Node]) -> list[Partition]:
    """Each queue that takes jobs, and then each label that no queue is named like."""
    rows = list(connection.listing("queues/", page_size=_PAGE_SIZE))
    queues = [row for row in rows if row["is_leaf"] and not row["retired"]]
    labels = list(connection.listing("labels/", page_size=_PAGE_SIZE))
    shared = {None, *(label["name"] for label in labels if not label["exclusive"])}

    def labelled(label: str | None) -> list[Node]:
        return [node for node in nodes if node.row["label"] in ({label} if label else shared)]

    partitions = [
        Partition(
            queue["path"].removeprefix("root."),
            queue,
            labelled(queue["default_label"]),
            queue["is_default"],
        )
        for queue in queues
    ]
    default = next((each.queue for each in partitions if each.is_default), rows[0])
    taken = {queue["name"] for queue in queues}
    names = (label["name"] for label in labels if label["name"] not in taken)
    return partitions + [Partition(name, default, labelled(name)) for name in names]
