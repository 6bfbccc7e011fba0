"""What this machine mounts, and what it exports."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

MOUNT_TABLE = Path("/proc/self/mountinfo")
EXPORT_TABLE = Path("/var/lib/nfs/etab")  # what `exportfs` last gave the kernel
NETWORK_FILE_SYSTEMS = frozenset(
    {"afs", "beegfs", "ceph", "cifs", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.sshfs", "gpfs"}
    | {"lustre", "nfs", "nfs4", "panfs", "smb3", "wekafs"}
)


class Mount(NamedTuple):
    point: str
    kind: str
    source: str
    options: str
    device: str
    root: str  # the folder of the device that shows at the point: not "/" for a bind mount

    @property
    def network_name(self) -> str | None:
        """What other machines know it by, if it is on the network."""
        return f"{self.source} on {self.point}" if self.kind in NETWORK_FILE_SYSTEMS else None

    def on_device(self, path: str) -> PurePosixPath:
        return self.root / PurePosixPath(path).relative_to(self.point)


Table = dict[str, Mount]  # by mount point, where the last hides those before it


def read() -> Table:
    # psutil reads the same facts, but importing it would add a tenth to the time of `run`.
    table: Table = {}
    if not MOUNT_TABLE.exists():  # as on macOS
        return table
    for line in MOUNT_TABLE.read_text(errors="replace").splitlines():
        _, _, device, root, point, *_, kind, source, options = map(_unescaped, line.split(" "))
        table[point] = Mount(point, kind, source, options, device, root)
    return table


def lineage(path: str) -> list[str]:
    """The path, and each folder above it."""
    return [str(each) for each in (PurePosixPath(path), *PurePosixPath(path).parents)]


def holder(path: str, table: Table) -> Mount | None:
    return next((table[each] for each in lineage(path) if each in table), None)


def exported(table: Table) -> list[str]:
    """Each place on this machine that shows what its NFS server exports, bind mounts included."""
    try:
        lines = EXPORT_TABLE.read_text(errors="replace").splitlines()
    except OSError:
        return []
    paths, places = set(), set()
    for line in lines:
        path, _, options = _unescaped(line).partition("\t")
        paths.add(path)
        if "crossmnt" in options.split(","):  # the disks that are mounted below it go with it
            paths |= {point for point in table if path in lineage(point)}
    for path in paths:
        if not (home := holder(path, table)):
            continue
        inside = home.on_device(path)
        for mount in table.values():
            if mount.device != home.device:
                continue
            if inside.is_relative_to(mount.root):
                places.add(str(mount.point / inside.relative_to(mount.root)))
            elif PurePosixPath(mount.root).is_relative_to(inside):
                places.add(mount.point)
    return sorted(places)


def _unescaped(field: str) -> str:
    return field.replace("\\040", " ")
