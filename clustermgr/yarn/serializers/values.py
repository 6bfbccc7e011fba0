"""The small things that many replies hold."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import NamedTuple

from django.db.models import Max

from clustermgr.core.resources import Resources
from clustermgr.yarn.documents import Fields
from scheduler import registered_nodes
from scheduler.queue_loads import Use
from scheduler.queue_report import fraction_of

JAVA_INT_MAX = 2**31 - 1
_JAVA_LONG_MAX = 2**63 - 1
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


class Reader(NamedTuple):
    """What a reply depends on besides its subject."""

    stamp: int
    server: str  # the address by which the caller reached us
    user_id: int | None
    is_administrator: bool
    now: datetime

    def may_see_private(self, owner_id: int) -> bool:
        return self.is_administrator or self.user_id == owner_id


def millis(moment: datetime | None) -> int:
    return (moment - _EPOCH) // _MILLISECOND if moment else 0


def percent(part: Resources, whole: Resources) -> float:
    return round(fraction_of(part, whole) * 100.0, 4)


def resource(amounts: Resources) -> Fields:
    return resource_of(amounts.cpus, amounts.memory_mib, amounts.gpus)


@lru_cache(maxsize=4096)
def resource_of(cpus: int, memory_mib: int, gpus: int) -> Fields:
    """The result is shared, so leave it unchanged."""
    amounts = [_information("memory-mb", "Mi", memory_mib), _information("vcores", "", cpus)]
    if gpus:
        amounts.append(_information("yarn.io/gpu", "", gpus))
    return {
        "memory": memory_mib,
        "vCores": cpus,
        "resourceInformations": {"resourceInformation": amounts},
    }


def _information(name: str, units: str, value: int) -> Fields:
    return {
        "attributes": {},
        "maximumAllocation": _JAVA_LONG_MAX,
        "minimumAllocation": 0,
        "name": name,
        "resourceType": "COUNTABLE",
        "units": units,
        "value": value,
    }


NO_RESOURCE = resource(Resources())


def amounts_map(memory: int, cores: int, gpus: int = 0) -> Fields:
    """A list, where YARN repeats the key `entry` and so writes JSON that strict readers refuse."""
    amounts = {"memory-mb": memory, "vcores": cores, **({"yarn.io/gpu": gpus} if gpus else {})}
    return {"entry": [{"key": name, "value": str(value)} for name, value in amounts.items()]}


def usage(partition: str, use: Use, *, with_masters: bool = True) -> Fields:
    return {
        "partitionName": partition,
        "used": resource(use.used),
        "reserved": NO_RESOURCE,
        "pending": resource(use.pending),
        **dict.fromkeys(("amUsed", "amLimit", "userAmLimit") if with_masters else (), NO_RESOURCE),
    }


def largest_node() -> Resources:
    """The most of each resource that any node has."""
    largest = {name: Max(name, default=0) for name in Resources.__struct_fields__}
    return Resources(**registered_nodes.registered().aggregate(**largest))


def least(one: Resources, other: Resources) -> Resources:
    return Resources(
        min(one.cpus, other.cpus), min(one.memory_mib, other.memory_mib), min(one.gpus, other.gpus)
    )
