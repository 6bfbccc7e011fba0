"""This machine's facts and status, as the server is told them."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

from clustermgr.agent.link import Link
from clustermgr.agent.local import docker, health, machine
from clustermgr.agent.local.gpus.cards import Reading
from clustermgr.agent.local.gpus.inventory import Gpus
from clustermgr.agent.local.identity import Identity
from clustermgr.agent.local.options import Options
from clustermgr.agent.local.outside import GpuOutsiders, Outside
from clustermgr.core import processes
from clustermgr.core.errors import Unreachable
from clustermgr.core.messages import GpuUse, NodeFacts, NodeStatus
from clustermgr.core.version import VERSION


class Node:
    def __init__(self, name: str, options: Options, state: Path, scratch: Path) -> None:
        self._options, self._state, self._scratch = options, state, scratch
        self.gpus = Gpus(options.gpus)
        self._address = options.address
        self.identity = Identity(options.shared_account)
        self.capacity = machine.capacity(options, len(self.gpus.devices))
        self.sharing = machine.sharing(options)
        self._outside = Outside(self.capacity.memory_mib)
        self._gpu_outsiders = GpuOutsiders(options.ignored_gpu_programs)
        found = shutil.which("apptainer") or shutil.which("singularity")
        self.apptainer = found and os.path.abspath(found)
        built_in = machine.attributes(name, self.capacity, runs_images=bool(found))
        built_in |= self.gpus.attributes()
        built_in["Disk"] = built_in["TotalDisk"] = health.free_mib(scratch) * 1024
        given = {name.lower() for name in options.attributes}
        kept = {name: value for name, value in built_in.items() if name.lower() not in given}
        self.attributes = kept | options.attributes

    def facts(self, link: Link, enforcement: str) -> NodeFacts:
        if self._address is None:
            with suppress(Unreachable):
                self._address = machine.address_for_peers(link.connection.local_address())
                link.close()
        # An automounted folder comes and goes, but the node can always mount it again.
        self.sharing = machine.sharing(self._options, self.sharing.mounts)
        return NodeFacts(
            agent_version=VERSION,
            boot_id=processes.boot_id(),
            capacity=self.capacity,
            address=self._address or "",
            gpus=self.gpus.devices,
            attributes=self.attributes,
            sharing=self.sharing,
            account=self.identity.only_account,
            shared_account=self.identity.shared,
            runs_images=bool(self.apptainer),
            enforcement=enforcement,
            docker_users=docker.open_to() if self.capacity.gpus else "",
            label=self._options.label,
        )

    def disk_problem(self) -> str:
        return health.disk_problem(self._state) or health.disk_problem(self._scratch)

    def status(
        self, keepers: Collection[int], keeper_problem: str, gpus_held: Collection[int] = ()
    ) -> NodeStatus:
        readings = self.gpus.read()
        gpu_holders, unseen = self._gpu_outsiders.look(readings, gpus_held)
        script, memory = self._options.health_script, psutil.virtual_memory()
        used_mib = (memory.total - memory.available) // 2**20
        return NodeStatus(
            problem=self.disk_problem()
            or keeper_problem
            or (health.script_problem(script) if script else ""),
            cpus_used=round(psutil.cpu_percent() / 100 * (os.cpu_count() or 1), 2),
            memory_used_mib=used_mib,
            disk_free_mib=health.free_mib(self._scratch),
            gpus=[_gpu_use(index, reading) for index, reading in readings.items()],
            outside=[*self._outside.look(keepers, used_mib, gpu_holders), *unseen],
        )


def _gpu_use(index: int, reading: Reading) -> GpuUse:
    percent, mib = reading.percent, reading.memory_used_mib
    return GpuUse(
        index, percent or 0, mib or 0, reading.problem, percent is not None, mib is not None
    )
