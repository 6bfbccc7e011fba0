"""NVIDIA GPUs, as NVML sees them. Its indexes follow the PCI bus, as those of nvidia-smi do."""

import ctypes
import logging
import sys
from contextlib import suppress
from types import ModuleType

from clustermgr.agent.local.options import Attribute
from clustermgr.core.messages import Gpu, GpuUse

logger = logging.getLogger(__name__)


class Gpus:
    def __init__(self, declared: int | None = None) -> None:
        """Hand out the first `declared` devices, whether or not NVML knows of that many."""
        self._nvml = _load_nvml() if declared != 0 else None
        self._capabilities: list[float] = []
        self.devices = self._discover(self._nvml, declared) if self._nvml else []
        self._seen = len(self.devices)
        self.devices += [Gpu(index) for index in range(self._seen, declared or 0)]

    def attributes(self) -> dict[str, Attribute]:
        """Under HTCondor's old names and its new. Where devices differ, the weakest speaks."""
        known = [gpu for gpu in self.devices if gpu.memory_mib]
        if not known:
            return {}
        weakest = min(known, key=lambda gpu: gpu.memory_mib)
        found: dict[str, Attribute] = {
            "DeviceName": weakest.model,
            "GlobalMemoryMb": weakest.memory_mib,
            "Capability": min(self._capabilities),
        }
        return {f"{kind}{name}": found[name] for kind in ("CUDA", "GPUs_") for name in found}

    def look(self) -> tuple[list[GpuUse], dict[int, list[int]], str]:
        """Each device's use, the devices that each computing process holds, and any fault."""
        uses, problem = [], ""
        holders: dict[int, list[int]] = {}
        if not (nvml := self._nvml):
            return [], {}, ""
        for index in range(self._seen):
            use = GpuUse(index)
            uses.append(use)
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                use.memory_used_mib = nvml.nvmlDeviceGetMemoryInfo(handle).used // 2**20
                for process in nvml.nvmlDeviceGetComputeRunningProcesses(handle):
                    holders.setdefault(process.pid, []).append(index)
                use.percent = nvml.nvmlDeviceGetUtilizationRates(handle).gpu
            except nvml.NVMLError as error:  # most often a figure that this model does not give
                if error.value == nvml.NVML_ERROR_GPU_IS_LOST:
                    problem = f"GPU {index} has fallen off the bus. The machine needs a reboot."
        return uses, holders, problem

    def _discover(self, nvml: ModuleType, declared: int | None) -> list[Gpu]:
        devices = []
        try:
            for index in range(nvml.nvmlDeviceGetCount())[:declared]:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                gpu = Gpu(index, nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle))
                major, minor = nvml.nvmlDeviceGetCudaComputeCapability(handle)
                self._capabilities.append(float(f"{major}.{minor}"))
                with suppress(nvml.NVMLError):  # a GPU that shares the machine's memory has none
                    gpu.memory_mib = nvml.nvmlDeviceGetMemoryInfo(handle).total // 2**20
                devices.append(gpu)
        except nvml.NVMLError as error:
            logger.warning("NVML cannot read GPU %d (%s), so it is left out.", len(devices), error)
        return devices


def _load_nvml() -> ModuleType | None:
    if "pynvml" not in sys.modules:
        try:
            ctypes.CDLL("libnvidia-ml.so.1")  # spares a machine without it 3 MiB of bindings
        except OSError:
            return None
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        logger.warning("NVML does not start (%s). Declare any GPUs with --gpus.", error)
        return None
    return pynvml
