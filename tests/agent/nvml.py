"""A stand-in for NVML's bindings, after its documentation. No test needs a GPU."""

import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

INVALID_ARGUMENT, NOT_SUPPORTED, NOT_FOUND, GPU_IS_LOST, UNKNOWN = 2, 3, 6, 15, 999


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__({GPU_IS_LOST: "GPU is lost", UNKNOWN: "Unknown Error"}.get(value, value))
        self.value = value


@dataclass(eq=False)
class Card:
    name: str
    memory_mib: int | None  # None: it shares the machine's, and says "not supported"
    minor: int | None = None  # None: a MIG instance
    capability: tuple = (8, 0)
    instances: list | None = None  # by slot, if it is in MIG mode
    instance_id: int = 0
    processes: dict = field(default_factory=dict)  # MiB by pid
    fault: int | None = None
    percent: int = 0

    @property
    def uuid(self):
        return f"MIG-{self.instance_id}" if self.minor is None else f"GPU-{self.minor}"


def reading(answer):
    def function(_, card, *arguments):
        if card.fault:
            raise NVMLError(card.fault)
        return answer(card, *arguments)

    return function


def given(value, otherwise=NOT_SUPPORTED):
    if value is None:
        raise NVMLError(otherwise)
    return value


def memory(card):
    used_mib = sum(card.processes.values())
    return SimpleNamespace(total=given(card.memory_mib) * 2**20, used=used_mib * 2**20)


def computing(card):
    return [
        SimpleNamespace(pid=pid, usedGpuMemory=card.memory_mib and mib * 2**20)
        for pid, mib in list(card.processes.items())
    ]


def rates(card):
    given(card.minor, INVALID_ARGUMENT)
    return SimpleNamespace(gpu=card.percent)


class Nvml:
    NVMLError = NVMLError

    def __init__(self, cards):
        self.cards = cards

    def nvmlInit(self):
        pass

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        return reading(lambda card: card)(self, self.cards[index])

    nvmlDeviceGetUUID = reading(lambda card: card.uuid)
    nvmlDeviceGetName = reading(lambda card: card.name)
    nvmlDeviceGetMinorNumber = reading(lambda card: given(card.minor, INVALID_ARGUMENT))
    nvmlDeviceGetCudaComputeCapability = reading(lambda card: card.capability)
    nvmlDeviceGetMemoryInfo = reading(memory)
    nvmlDeviceGetComputeRunningProcesses = reading(computing)
    nvmlDeviceGetUtilizationRates = reading(rates)
    nvmlDeviceGetMigMode = reading(lambda card: given(card.instances and [1, 1]))
    nvmlDeviceGetMaxMigDeviceCount = reading(lambda card: len(card.instances))
    nvmlDeviceGetMigDeviceHandleByIndex = reading(
        lambda card, slot: given(card.instances[slot], NOT_FOUND)
    )
    nvmlDeviceGetGpuInstanceId = reading(lambda card: card.instance_id)
    nvmlDeviceGetComputeInstanceId = reading(lambda card: 0)


def two_cards():
    """Their device files are numbered the other way round."""
    return Nvml([Card("NVIDIA A100", 81920, 1), Card("Tesla T4", 15360, 0, capability=(7, 5))])


class Holdings:
    """Processes' MiB, which each writes to a file that is named for its pid."""

    def __init__(self, folder):
        self.folder = folder

    def items(self):
        live = (file for file in self.folder.glob("[0-9]*") if Path("/proc", file.name).exists())
        return [(int(file.name), int(file.read_text() or 0)) for file in live]

    def values(self):
        return [mib for _, mib in self.items()]


def install(folder):
    """For a real agent: two cards in this process, whose memory other processes can take."""
    sys.modules["pynvml"] = nvml = two_cards()
    for index, card in enumerate(nvml.cards):
        card.processes = Holdings(Path(folder, str(index)))
