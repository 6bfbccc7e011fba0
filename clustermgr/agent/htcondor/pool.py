"""Every call to HTCondor's bindings. Each is about many jobs, never one."""

import re
import threading
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import classad2
import htcondor2
import msgspec

from clustermgr.agent.htcondor.description import AGENT, CONTAINER
from clustermgr.agent.htcondor.job_ads import SPOOLING, JobAd, JobStatus
from clustermgr.core.errors import BadInput
from clustermgr.core.messages import PoolMachine
from clustermgr.core.resources import Resources

_JOB_ATTRIBUTES = list(JobAd.__struct_encode_fields__)
_SLOT_ATTRIBUTES = [
    *("Machine", "State", "Cpus", "Memory", "GPUs"),
    *("TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs"),
]
# A refusal in these words is about the pool, and would meet any job.
_ABOUT_THE_POOL = re.compile(
    r"MAX_JOBS|connect|communicat|authenticat|authoriz|permission|disabled|new (cluster|job|proc)",
    re.IGNORECASE,
)


class PoolError(Exception):
    """The pool cannot be used just now. The text says why, for the node's health report."""


class Slots(NamedTuple):
    machines: list[PoolMachine]
    largest: Resources


class Pool:
    def __init__(self, agent: str, schedd_name: str | None) -> None:
        self._ours = f"{AGENT} == {classad2.quote(agent)}"
        self._schedd_name = schedd_name
        self._schedd: Any = None
        self._lock = threading.Lock()  # the bindings are not safe for threads

    def slots(self) -> Slots:
        with self._calling("The pool's collector does not answer, or refuses our credential"):
            ads = htcondor2.Collector().query(htcondor2.AdType.Startd, projection=_SLOT_ATTRIBUTES)
        sizes: dict[str, Resources] = {}
        states: dict[str, Counter[str]] = {}
        largest = [0, 0, 0]
        for ad in map(_values, ads):
            # A partitionable slot counts only what its dynamic slots have left over.
            size = [int(ad.get(name, 0)) for name in ("Cpus", "Memory", "GPUs")]
            whole = [int(ad.get(f"TotalSlot{name}", 0)) for name in ("Cpus", "Memory", "GPUs")]
            machine = ad.get("Machine", "")
            sizes[machine] = sizes.get(machine, Resources()) + Resources(*size)
            states.setdefault(machine, Counter())[ad.get("State", "Unknown")] += 1
            largest = list(map(max, largest, size, whole))
        machines = [
            PoolMachine(name, ", ".join(f"{n} {s}" for s, n in sorted(states[name].items())), size)
            for name, size in sorted(sizes.items())
        ]
        return Slots(machines, Resources(*largest))

    def queue(self) -> list[JobAd]:
        with self._scheduling("The schedd does not answer") as schedd:
            return _job_ads(schedd.query(self._ours, _JOB_ATTRIBUTES))

    def history(self, containers: Collection[int], since: float) -> list[JobAd]:
        with self._scheduling("The schedd does not give its history") as schedd:
            older = classad2.ExprTree(f"EnteredCurrentStatus < {int(since)}")
            return _job_ads(schedd.history(self._named(containers), _JOB_ATTRIBUTES, since=older))

    def submit(self, keys: Mapping[str, str], folders: Mapping[int, Path]) -> object:
        """Queue jobs that cannot start until `spool` is given what this returns."""
        items = ({"container": str(pk), "folder": str(folder)} for pk, folder in folders.items())
        with self._scheduling("The schedd takes no jobs") as schedd, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about +Attributes that nothing refers to
            try:
                return schedd.submit(htcondor2.Submit(dict(keys)), spool=True, itemdata=items)
            except htcondor2.HTCondorException as error:
                if _ABOUT_THE_POOL.search(str(error)):
                    raise
                schedd.query("false")  # or it has only just gone away
                raise BadInput(f"the pool refused it: {_one_line(error)}") from None

    def spool(self, submitted: object) -> None:
        with self._scheduling("The schedd takes no input files") as schedd:
            schedd.spool(submitted)

    def ask_for_matches(self) -> None:
        """As condor_submit does. Otherwise new jobs wait for the schedd's next advertisement."""
        with self._scheduling("The schedd does not answer") as schedd:
            schedd.reschedule()

    def retrieve(self, containers: Collection[int]) -> None:
        with self._scheduling("The schedd does not give jobs' output") as schedd:
            schedd.retrieve(f"{self._named(containers)} && JobStatus == {JobStatus.COMPLETED}")

    def stop(self, containers: Collection[int]) -> None:
        """One that has completed in the meantime keeps its result."""
        self._remove(containers, f"JobStatus != {JobStatus.COMPLETED}")

    def withdraw_unspooled(self, containers: Collection[int]) -> None:
        self._remove(containers, f"JobStatus == {JobStatus.HELD} && HoldReasonCode == {SPOOLING}")

    def discard(self, containers: Collection[int]) -> None:
        self._remove(containers, "true")

    def set_time_limit(self, containers: Collection[int], seconds: int) -> None:
        with self._scheduling("The schedd does not answer") as schedd:
            schedd.edit(self._named(containers), "AllowedExecuteDuration", str(seconds))

    def _remove(self, containers: Collection[int], condition: str) -> None:
        if containers:
            with self._scheduling("The schedd does not answer") as schedd:
                jobs = f"{self._named(containers)} && {condition}"
                schedd.act(htcondor2.JobAction.Remove, jobs, "by clustermgr")

    def _named(self, containers: Collection[int]) -> str:
        return f"{self._ours} && member({CONTAINER}, {{{','.join(map(str, containers))}}})"

    @contextmanager
    def _scheduling(self, trouble: str) -> Iterator[Any]:
        with self._calling(trouble):
            self._schedd = self._schedd or self._locate()
            yield self._schedd

    @contextmanager
    def _calling(self, trouble: str) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (htcondor2.HTCondorException, OSError) as error:
                self._schedd = None  # it may come back at another address
                raise PoolError(f"{trouble}: {_one_line(error)}") from None

    def _locate(self) -> Any:
        """The one named, else this machine's as `condor_submit` finds it, else the only one."""
        address_file = htcondor2.param.get("SCHEDD_ADDRESS_FILE")
        if not self._schedd_name and address_file and Path(address_file).exists():
            return htcondor2.Schedd()
        found = htcondor2.Collector().locateAll(htcondor2.DaemonType.Schedd)
        wanted = self._schedd_name or htcondor2.param.get("SCHEDD_HOST")
        chosen = [ad for ad in found if wanted in (None, ad["Name"], ad.get("Machine"))]
        if len(chosen) != 1:
            names = ", ".join(sorted(ad["Name"] for ad in found)) or "none"
            raise PoolError(f"Name one of the pool's schedds with --schedd. It has: {names}.")
        return htcondor2.Schedd(chosen[0])


def _values(ad: Any) -> dict[str, Any]:
    """The attributes that come to a plain value."""
    values = {name: ad.eval(name) for name in ad}
    return {name: value for name, value in values.items() if type(value) in (bool, int, float, str)}


def _job_ads(ads: list[Any]) -> list[JobAd]:
    return [msgspec.convert(_values(ad), JobAd, strict=False) for ad in ads]


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
