"""NVIDIA's GPUs, as NVML sees them. It numbers them along the PCI bus, as nvidia-smi does."""

import ctypes
import logging
import sys
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

from clustermgr.agent.local.gpus.cards import Card, Reading, listed
from clustermgr.core.messages import Gpu

DEVICES = Path("/dev")
MIG_MINORS = Path("/proc/driver/nvidia-caps/mig-minors")
# NVML's answers that mean no fault: NOT_SUPPORTED, NO_PERMISSION, NOT_FOUND, INSUFFICIENT_SIZE
# (processes started while it was counting) and FUNCTION_NOT_FOUND (an old driver).
_NO_READING = (3, 4, 6, 7, 13)
_MIG_ENABLED = 1

logger = logging.getLogger(__name__)


class Nvidia:
    image_option = "--nv"

    def __init__(self, nvml: ModuleType) -> None:
        self._nvml = nvml
        # Each card's number in NVML, and its number there if it is a MIG instance.
        self._places = [
            (number, instance)
            for number in range(nvml.nvmlDeviceGetCount())
            for instance in self._instances(number)
        ]
        self.cards = [Card(Gpu(index)) for index in range(len(self._places))]
        self._faulty: set[int] = set()
        for index in range(len(self.cards)):
            if problem := self.read(index).problem:
                logger.warning("GPU %d is set aside. %s", index, problem)

    def read(self, index: int) -> Reading:
        try:
            reading = self._read(index)
        except self._nvml.NVMLError as error:
            self._faulty.add(index)
            return Reading(problem=f'NVML answers "{error}". It may need a reset, or a reboot.')
        self._faulty.discard(index)
        return reading

    def variables(self, indexes: list[int], *, alone: bool) -> dict[str, str]:
        """Numbers where CUDA is sure to count as NVML does, since programs often parse them."""
        uuids = [self.cards[index].gpu.uuid for index in indexes]
        has_instances = any(instance is not None for _, instance in self._places)
        partly_hidden = alone and not all(card.files for card in self.cards)
        if all(uuids) and (has_instances or self._faulty or partly_hidden):
            return {"CUDA_VISIBLE_DEVICES": listed(uuids)}
        return {"CUDA_VISIBLE_DEVICES": listed(range(len(indexes)) if alone else indexes)}

    def _read(self, index: int) -> Reading:
        number, instance = self._places[index]
        handle = parent = self._nvml.nvmlDeviceGetHandleByIndex(number)
        if instance is not None:
            handle = self._nvml.nvmlDeviceGetMigDeviceHandleByIndex(parent, instance)
        memory = self._ask("MemoryInfo", handle)
        if not self.cards[index].gpu.uuid:  # at the start, or once it has recovered
            total_mib = memory.total // 2**20 if memory else 0  # a GB10 has only the machine's
            self.cards[index] = self._describe(index, parent, handle, total_mib)
        processes = self._ask("ComputeRunningProcesses", handle) or ()
        # A MIG instance gives none, and calls the question an invalid argument.
        rates = self._ask("UtilizationRates", handle) if instance is None else None
        return Reading(
            rates.gpu if rates else None,
            memory.used // 2**20 if memory else None,
            {each.pid: each.usedGpuMemory and each.usedGpuMemory // 2**20 for each in processes},
        )

    def _describe(self, index: int, parent: Any, handle: Any, memory_mib: int) -> Card:
        uuid, model = (self._ask(name, handle) or "" for name in ("UUID", "Name"))
        card = Card(Gpu(index, uuid, model, memory_mib))
        if capability := self._ask("CudaComputeCapability", parent):
            card.capability = float("{}.{}".format(*capability))
        if (minor := self._ask("MinorNumber", parent)) is not None:
            own = () if handle is parent else self._instance_files(minor, handle)
            card.files = (f"{DEVICES}/nvidia{minor}", *own)
        return card

    def _instances(self, number: int) -> list[int | None]:
        """A card in MIG mode computes only through its instances."""
        with suppress(self._nvml.NVMLError):  # reading it will give the fault
            handle = self._nvml.nvmlDeviceGetHandleByIndex(number)
            if (mode := self._ask("MigMode", handle)) and mode[0] == _MIG_ENABLED:
                slots = range(self._ask("MaxMigDeviceCount", handle) or 0)
                return [n for n in slots if self._ask("MigDeviceHandleByIndex", handle, n)]
        return [None]

    def _instance_files(self, minor: int, handle: Any) -> list[str]:
        part = f"gpu{minor}/gi{self._ask('GpuInstanceId', handle)}"
        wanted = (f"{part}/access", f"{part}/ci{self._ask('ComputeInstanceId', handle)}/access")
        with suppress(OSError):
            rows = (line.partition(" ") for line in MIG_MINORS.read_text().splitlines())
            return [f"{DEVICES}/nvidia-caps/nvidia-cap{n}" for name, _, n in rows if name in wanted]
        return []

    def _ask(self, what: str, *arguments: Any) -> Any:
        """None if this card, driver or version of the bindings does not say. A fault is raised."""
        if not (function := getattr(self._nvml, f"nvmlDeviceGet{what}", None)):
            return None
        try:
            return function(*arguments)
        except self._nvml.NVMLError as error:
            if error.value in _NO_READING:
                return None
            raise


def find() -> Nvidia | None:
    if "pynvml" not in sys.modules:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # spares a machine without it 3 MiB of bindings
        except OSError:
            return None
    import pynvml

    try:
        pynvml.nvmlInit()
        driver = Nvidia(pynvml)
    except pynvml.NVMLError as error:
        logger.warning("NVML does not start (%s). Declare any GPUs with --gpus.", error)
        return None
    return driver if driver.cards else None
