"""Whether a node sees the same folder as the machine that a job was submitted from."""

import socket
from pathlib import Path, PurePosixPath

from msgspec import Struct

NETWORK_FILE_SYSTEMS = frozenset(
    {"afs", "beegfs", "ceph", "cifs", "fuse.ceph-fuse", "fuse.glusterfs", "fuse.sshfs", "gpfs"}
    | {"lustre", "nfs", "nfs4", "panfs", "smb3", "wekafs"}
)


class Origin(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where a submitter's folder lives."""

    machine: str
    mount: str | None = None  # the network file system that holds it, as "SOURCE on PATH"


class Sharing(Struct, frozen=True, omit_defaults=True):
    """The folders that a node can see."""

    machine: str = ""
    mounts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # from `agent --shared-path`

    def sees(self, folder: str, origin: Origin | None) -> bool:
        """A folder with no origin came through the API, whose caller vouches for it."""
        if origin is None or origin.machine == self.machine or origin.mount in self.mounts:
            return True
        return any(PurePosixPath(folder).is_relative_to(path) for path in self.paths)


def this_machine() -> str:
    """Cloned images share a machine id and laptops share host names, so use both."""
    machine_id = Path("/etc/machine-id")
    return f"{socket.gethostname()}/{machine_id.read_text()[:8] if machine_id.exists() else ''}"


def mounts() -> dict[str, str | None]:
    """Each mount point, with the name that other machines know it by if it is on the network."""
    # psutil reads the same file, but importing it would add a tenth to the time of `run`.
    lines = Path("/proc/self/mounts").read_text(errors="replace").splitlines()
    entries = ([field.replace("\\040", " ") for field in line.split(" ")] for line in lines)
    return {
        point: f"{source} on {point}" if kind in NETWORK_FILE_SYSTEMS else None
        for source, point, kind, *_ in entries
    }


def origin_of(folder: Path) -> Origin:
    table, real = mounts(), folder.resolve()
    mount = next((table[str(path)] for path in (real, *real.parents) if str(path) in table), None)
    return Origin(this_machine(), mount)
