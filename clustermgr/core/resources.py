"""Amounts of the three resources that jobs book."""

from typing import Self

from msgspec import Struct

from clustermgr.core.units import format_size, plural


class Resources(Struct, frozen=True, gc=False):
    cpus: int = 0
    memory_mib: int = 0
    gpus: int = 0

    def __add__(self, other: Self) -> "Resources":
        return Resources(
            self.cpus + other.cpus, self.memory_mib + other.memory_mib, self.gpus + other.gpus
        )

    def __sub__(self, other: Self) -> "Resources":
        return Resources(
            self.cpus - other.cpus, self.memory_mib - other.memory_mib, self.gpus - other.gpus
        )

    def __mul__(self, times: int) -> "Resources":
        return Resources(self.cpus * times, self.memory_mib * times, self.gpus * times)

    def __bool__(self) -> bool:
        return bool(self.cpus or self.memory_mib or self.gpus)

    def __str__(self) -> str:
        parts = [plural(self.cpus, "CPU"), format_size(self.memory_mib)]
        if self.gpus:
            parts.append(plural(self.gpus, "GPU"))
        return ", ".join(parts)

    def fits_in(self, room: Self) -> bool:
        return (
            self.cpus <= room.cpus and self.memory_mib <= room.memory_mib and self.gpus <= room.gpus
        )


def asked_for(request: Resources, gpu_share_mib: int | None, gpu_model: str | None) -> str:
    """With what a count of GPUs leaves out: "1 CPU, 4 GiB, 10 GiB of a GPU (A100)"."""
    share = f", {format_size(gpu_share_mib)} of a GPU" if gpu_share_mib else ""
    return f"{request}{share}{f' ({gpu_model})' if gpu_model else ''}"
