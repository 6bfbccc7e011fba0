"""The GPUs that this node offers, and what a job is shown of them."""

import os
import stat
from contextlib import suppress

from clustermgr.agent.local.gpus import amd, nvidia
from clustermgr.agent.local.gpus.cards import Reading
from clustermgr.agent.local.options import Attribute
from clustermgr.core.messages import Gpu

CONTEXT_MIB = 600  # what a CUDA process holds besides what its framework counts


class Gpus:
    def __init__(self, declared: int | None = None) -> None:
        """Offer the first `declared` cards, whether or not a driver knows of that many."""
        self._driver = (nvidia.find() or amd.find()) if declared != 0 else None
        self._cards = self._driver.cards if self._driver else []
        self._count = len(self._cards) if declared is None else declared
        self.image_option = (
            self._driver.image_option if self._driver else nvidia.Nvidia.image_option
        )
        self._numbers: dict[str, tuple[int, int]] = {}  # each device file's major and minor
        self._find_numbers()

    @property
    def can_be_isolated(self) -> bool:
        """A faulty card may have no known file, but nothing can compute on it."""
        files = [card.files for card in self._cards if card.gpu.model]
        if not files or self._count > len(self._cards):
            return False
        return all(each and self._numbers.keys() >= set(each) for each in files)

    @property
    def devices(self) -> list[Gpu]:
        known = [card.gpu for card in self._cards[: self._count]]
        return known + [Gpu(index) for index in range(len(known), self._count)]

    def attributes(self) -> dict[str, Attribute]:
        """Under HTCondor's old names and its new. Where cards differ, the weakest speaks."""
        if not (known := [card for card in self._cards[: self._count] if card.gpu.model]):
            return {}
        weakest = min(known, key=lambda card: card.gpu.memory_mib).gpu
        found: dict[str, Attribute] = {"DeviceName": weakest.model}
        if weakest.memory_mib:
            found["GlobalMemoryMb"] = weakest.memory_mib
        if capabilities := [card.capability for card in known if card.capability]:
            found["Capability"] = min(capabilities)
        kinds = ("CUDA", "GPUs_") if isinstance(self._driver, nvidia.Nvidia) else ("GPUs_",)
        return {f"{kind}{name}": found[name] for kind in kinds for name in found}

    def read(self) -> dict[int, Reading]:
        """By index, for those that a driver knows of."""
        self._find_numbers()
        indexes = range(min(self._count, len(self._cards)))
        return {index: self._driver.read(index) for index in indexes} if self._driver else {}

    def hidden_from(self, indexes: list[int]) -> tuple[str, ...]:
        """The device files that a job with these cards has no business with."""
        if not all(index < len(self._cards) and self._cards[index].files for index in indexes):
            return ()  # any of them might be its own
        own = {file for index in indexes for file in self._cards[index].files}
        return tuple(sorted({file for card in self._cards for file in card.files} - own))

    def denied_to(self, indexes: list[int]) -> tuple[tuple[int, int], ...]:
        """The same, as the kernel knows them."""
        files = self.hidden_from(indexes) if self.can_be_isolated else ()
        return tuple(sorted(self._numbers[file] for file in files))

    def variables(self, indexes: list[int], *, alone: bool) -> dict[str, str]:
        if not self._driver or any(index >= len(self._cards) for index in indexes):
            return {}
        return self._driver.variables(indexes, alone=alone)

    def defaults_for_share(self, index: int, share_mib: int, own: dict[str, str]) -> dict[str, str]:
        """Left alone, JAX and TensorFlow take most of a card as they start."""
        defaults = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
        card_mib = self.devices[index].memory_mib
        # JAX refuses to start with both names for the fraction.
        if card_mib and "XLA_CLIENT_MEM_FRACTION" not in own:
            usable_mib = max(share_mib - CONTEXT_MIB, share_mib / 2)
            defaults["XLA_PYTHON_CLIENT_MEM_FRACTION"] = f"{usable_mib / card_mib:.4f}"
        return defaults

    def _find_numbers(self) -> None:
        """The driver makes some files only when they are first used."""
        for file in {file for card in self._cards for file in card.files} - self._numbers.keys():
            with suppress(OSError):
                if stat.S_ISCHR((found := os.stat(file)).st_mode):
                    self._numbers[file] = os.major(found.st_rdev), os.minor(found.st_rdev)
