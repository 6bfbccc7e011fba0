"""AMD's GPUs, from the files of the kernel's compute driver, whose order is ROCm's too."""

import errno
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clustermgr.agent.local.gpus.cards import Card, Reading, listed
from clustermgr.core.messages import Gpu

SYSTEM, DEVICES = Path("/sys/class"), Path("/dev")
LEAST_MIB = 4000  # one with less is the display of a desktop processor


class _Node(NamedTuple):
    number: int  # among all of ROCm's GPUs, those left out too
    gpu_id: str
    device: Path


class Amd:
    image_option = "--rocm"

    def __init__(self) -> None:
        self.cards: list[Card] = []
        self._nodes: list[_Node] = []
        folders = sorted(SYSTEM.glob("kfd/kfd/topology/nodes/*"), key=lambda each: int(each.name))
        found = [(folder, _properties(folder)) for folder in folders]
        gpus = [(folder, facts) for folder, facts in found if facts.get("simd_count")]
        for number, (folder, facts) in enumerate(gpus):
            render = f"renderD{facts.get('drm_render_minor')}"
            node = _Node(number, _text(folder / "gpu_id"), SYSTEM / "drm" / render / "device")
            memory_mib = int(_text(node.device / "mem_info_vram_total") or 0) // 2**20
            if 0 < memory_mib < LEAST_MIB:
                continue
            uuid = f"GPU-{facts['unique_id']:016x}" if facts.get("unique_id") else ""
            model = _text(node.device / "product_name") or f"AMD {_architecture(facts)}"
            names = {render, *(card.name for card in node.device.glob("drm/card*"))}
            files = tuple(f"{DEVICES}/dri/{name}" for name in sorted(names))
            self.cards.append(Card(Gpu(len(self.cards), uuid, model, memory_mib), files))
            self._nodes.append(node)

    def read(self, index: int) -> Reading:
        node = self._nodes[index]
        used_mib: int | None
        try:
            used_mib = int((node.device / "mem_info_vram_used").read_text()) // 2**20
        except OSError as error:
            if error.errno == errno.ENOENT and node.device.exists():
                used_mib = None  # a partition of a card has no such file
            else:
                return Reading(
                    problem=f'Its driver answers "{error.strerror}". It may need a reset.'
                )
        percent = _text(node.device / "gpu_busy_percent")
        reading = Reading(int(percent) if percent else None, used_mib)
        # A process has a file for every card, and holds memory only on those that it uses.
        for file in SYSTEM.glob(f"kfd/kfd/proc/[0-9]*/vram_{node.gpu_id}"):
            if mib := int(_text(file) or 0) // 2**20:
                reading.process_mib[int(file.parent.name)] = mib
        return reading

    def variables(self, indexes: list[int], *, alone: bool) -> dict[str, str]:
        """HIP's two variables count among the cards that ROCr's lets through."""
        uuids, within = [self.cards[index].gpu.uuid for index in indexes], range(len(indexes))
        numbers = [self._nodes[index].number for index in indexes]
        if alone:  # it can open only its own, and those that we left out
            left_out = set(range(self._nodes[-1].number)) - {node.number for node in self._nodes}
            numbers = [sorted({*numbers, *left_out}).index(number) for number in numbers]
        return {
            "ROCR_VISIBLE_DEVICES": listed(uuids if all(uuids) else numbers),
            "HIP_VISIBLE_DEVICES": listed(within),
            "CUDA_VISIBLE_DEVICES": listed(within),
        }


def find() -> Amd | None:
    driver = Amd()
    return driver if driver.cards else None


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""


def _properties(node: Path) -> dict[str, int]:
    rows = (line.partition(" ") for line in _text(node / "properties").splitlines())
    return {name: int(value) for name, _, value in rows if value.isdecimal()}


def _architecture(facts: dict[str, int]) -> str:
    version = facts.get("gfx_target_version", 0)
    return f"gfx{version // 10_000}{version // 100 % 100:x}{version % 100:x}"
