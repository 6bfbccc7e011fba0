"""Control groups, v2 or v1, always below the ones that the keeper was started in."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from clustermgr.agent.keeper import device_filter
from clustermgr.agent.keeper.device_filter import Device

# On v2, a cgroup that holds processes cannot give controllers to children, so they move here.
LEAF = "clustermgr-agent"
CONTROLLERS = ("memory", "cpu", "pids")
_V1_CONTROLLERS = (*CONTROLLERS, "devices")
_MOVE_TRIES = 20


class _Files(NamedTuple):
    join: str
    usage: str
    peak: str
    events: str
    cache: tuple[bytes, ...]  # in memory.stat


# Moving one thread through v1's `tasks` avoids a lock that stalls every fork on the machine.
_FILES = {
    1: _Files(
        "tasks",
        "memory.usage_in_bytes",
        "memory.max_usage_in_bytes",
        "memory.oom_control",
        (b"total_active_file", b"total_inactive_file"),
    ),
    2: _Files(
        "cgroup.procs",
        "memory.current",
        "memory.peak",
        "memory.events",
        (b"active_file", b"inactive_file", b"slab_reclaimable"),
    ),
}


class Cgroup:
    """One slot's cgroup: a folder per controller, which on v2 is the same folder."""

    def __init__(self, version: int, folders: dict[str, Path]) -> None:
        self.version, self.folders = version, folders
        self._files = _FILES[version]
        self._descriptors: dict[str, int] = {}

    @property
    def paths(self) -> list[str]:
        return sorted({str(folder) for folder in self.folders.values()})

    def create(self, *, cpus: int, memory_bytes: int | None, processes: int) -> None:
        for path in self.paths:
            os.mkdir(path)
        self._set("pids", "pids.max", processes)
        self.weigh(cpus)
        if memory_bytes is not None:
            self._limit_memory(memory_bytes)
        for name in (self._files.usage, self._files.peak, self._files.events):
            with suppress(FileNotFoundError):  # v2 has no peak before Linux 5.19
                self._descriptors[name] = os.open(self.folders["memory"] / name, os.O_RDONLY)

    def weigh(self, cpus: int) -> None:
        """As much as that many ordinary processes. It is a share: idle CPUs are anyone's."""
        if self.version == 2:
            self._set("cpu", "cpu.weight", min(100 * cpus, 10_000))
        else:
            self._set("cpu", "cpu.shares", min(1024 * cpus, 262_144))

    def deny(self, devices: Sequence[Device]) -> None:
        """Raises OSError."""
        if self.version == 2:
            device_filter.deny(self.folders["memory"], devices)
            return
        for major, minor in devices:
            (self.folders["devices"] / "devices.deny").write_text(f"c {major}:{minor} rwm")

    def join(self) -> None:
        for path in self.paths:
            Path(path, self._files.join).write_text("0")

    def pids(self) -> list[int]:
        return pids_in(self.folders["memory"])

    def forbid_forks(self) -> None:
        """So that killing outruns a fork bomb."""
        with suppress(OSError):
            self._set("pids", "pids.max", 0)

    def memory_bytes(self) -> int:
        return int(self._read(self._files.usage) or 0)

    def cache_bytes(self) -> int:
        """What the kernel could drop: files' pages, though not those on tmpfs, and their names."""
        try:
            words = (self.folders["memory"] / "memory.stat").read_bytes().split()
        except OSError:
            return 0
        sizes = dict(zip(words[::2], words[1::2], strict=False))
        return sum(int(sizes.get(name, 0)) for name in self._files.cache)

    def peak_bytes(self) -> int | None:
        text = self._read(self._files.peak)
        return int(text) if text else None

    def ran_out_of_memory(self) -> bool:
        words = self._read(self._files.events).split()
        return b"oom_kill" in words and words[words.index(b"oom_kill") + 1] != b"0"

    def remove(self) -> None:
        for descriptor in self._descriptors.values():
            os.close(descriptor)
        self._descriptors.clear()
        for path in self.paths:
            remove_folder(path)

    def _limit_memory(self, limit: int) -> None:
        self._set("memory", "memory.max" if self.version == 2 else "memory.limit_in_bytes", limit)
        swap = (
            ("memory.swap.max", 0) if self.version == 2 else ("memory.memsw.limit_in_bytes", limit)
        )
        if (self.folders["memory"] / swap[0]).exists():
            self._set("memory", *swap)

    def _set(self, controller: str, name: str, value: int) -> None:
        if folder := self.folders.get(controller):
            (folder / name).write_text(str(value))

    def _read(self, name: str) -> bytes:
        try:
            return os.pread(self._descriptors[name], 1024, 0)
        except (KeyError, OSError):  # someone may have removed the cgroup
            return b""


class Hierarchy(Cgroup):
    """The keeper's own cgroup, which holds no process but has a child for each slot."""

    def child(self, name: str, *, with_devices: bool = False) -> Cgroup:
        wanted = _V1_CONTROLLERS if with_devices else CONTROLLERS
        folders = {key: folder / name for key, folder in self.folders.items() if key in wanted}
        return Cgroup(self.version, folders)

    def can_deny_devices(self) -> bool:
        """Root in a container may well not, so it is tried."""
        if os.geteuid() != 0 or (self.version == 1 and "devices" not in self.folders):
            return False
        trial = self.child("trial", with_devices=True)
        try:
            for path in trial.paths:
                os.makedirs(path, exist_ok=True)
            trial.deny([(0, 0)])
        except OSError:
            return False
        finally:
            trial.remove()
        return True


def claim(name: str) -> Hierarchy | None:
    """Make a cgroup for slots, or return None if this account may not limit memory."""
    version, own = own_cgroups()
    folders = {}
    try:
        if version == 2:
            folders = _claim_v2(own["memory"], name)
        else:
            for controller, folder in own.items():
                with suppress(OSError):
                    (folder / name).mkdir(exist_ok=True)
                    folders[controller] = folder / name
    except OSError:
        return None
    hierarchy = Hierarchy(version, folders)
    if "memory" in folders:
        return hierarchy
    hierarchy.remove()
    return None


def usable_version() -> int | None:
    """The version that `claim` would use, found without changing anything."""
    version, own = own_cgroups()
    if "memory" not in own or not os.access(base := _base(own["memory"]), os.W_OK):
        return None
    if version == 2 and "memory" not in (base / "cgroup.controllers").read_text().split():
        return None
    return version


def _base(own: Path) -> Path:
    return own.parent if own.name == LEAF else own


def _claim_v2(own: Path, name: str) -> dict[str, Path]:
    base = _base(own)
    offered = (base / "cgroup.controllers").read_text().split()
    if "memory" not in offered:
        return {}
    controllers = [controller for controller in CONTROLLERS if controller in offered]
    enable = " ".join(f"+{controller}" for controller in controllers)
    for tries_left in reversed(range(_MOVE_TRIES)):  # those that we move may be forking
        try:
            (base / "cgroup.subtree_control").write_text(enable)
            break
        except OSError as error:
            if error.errno != errno.EBUSY or not tries_left:
                raise
        (base / LEAF).mkdir(exist_ok=True)
        for pid in map(int, (base / "cgroup.procs").read_text().split()):
            with suppress(ProcessLookupError):
                (base / LEAF / "cgroup.procs").write_text(str(pid))
    (base / name).mkdir(exist_ok=True)
    (base / name / "cgroup.subtree_control").write_text(enable)
    return dict.fromkeys(controllers, base / name)


def own_cgroups() -> tuple[int, dict[str, Path]]:
    """The version that holds the memory controller, and this process's folder for each one."""
    mounts = {}  # by controller, with "" for v2
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        kind = fields[fields.index("-") + 1]
        if kind in ("cgroup", "cgroup2"):
            for controller in fields[-1].split(",") if kind == "cgroup" else [""]:
                mounts[controller] = (fields[3], Path(fields[4]))
    own = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in set(controllers.split(",")) & mounts.keys():
            root, mount_point = mounts[controller]
            if Path(path).is_relative_to(root):
                own[controller] = mount_point / Path(path).relative_to(root)
    if "memory" not in own and "" in own:
        return 2, dict.fromkeys(CONTROLLERS, own[""])
    return 1, {controller: own[controller] for controller in _V1_CONTROLLERS if controller in own}


def pids_in(folder: Path | str) -> list[int]:
    """The processes of a cgroup and of any that a job made inside it."""
    pids: list[int] = []
    for path, _, _ in os.walk(folder):
        with suppress(OSError):
            pids += map(int, Path(path, "cgroup.procs").read_bytes().split())
    return [pid for pid in pids if pid]  # 0 stands for one in another PID namespace


def remove_folder(folder: str) -> None:
    for path, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            os.rmdir(path)
