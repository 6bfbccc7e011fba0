"""What the command line can say about this machine."""

from pathlib import Path

from msgspec import Struct

Attribute = str | int | float | bool


class Options(Struct, kw_only=True):
    cpus: int | None = None
    memory_mib: int | None = None
    gpus: int | None = None
    ignored_gpu_programs: tuple[str, ...] = ()
    label: str | None = None
    address: str | None = None
    attributes: dict[str, Attribute] = {}
    shared_paths: tuple[str, ...] = ()
    shares_folders: bool = True
    shared_account: str | None = None
    scratch: Path | None = None
    health_script: Path | None = None
    cgroups: bool = True
