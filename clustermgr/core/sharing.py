"""Whether a node sees the same folder as the machine that a job was submitted from."""

import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from functools import cache, lru_cache
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from clustermgr.core import mounts as mount_table
from clustermgr.core.mounts import lineage
from clustermgr.core.network import own_addresses

_ON, _EXPORTS = " on ", " exports "


class Origin(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Where a submitter's folder lives. 1.0.0 refuses any further field."""

    machine: str
    # "SOURCE on PATH" on a network file system. On a disk that the machine exports,
    # "NAME,NAME exports PATH", with each name that others may know the machine by.
    # Empty on a disk that is mounted below an export, but is not exported with it.
    mount: str | None = None


class Sharing(Struct, frozen=True, omit_defaults=True):
    """The folders that a node can see."""

    machine: str = ""
    mounts: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()  # from `agent --shared-path`
    automounts: tuple[str, ...] = ()  # where a file system is mounted only once it is entered
    imports: tuple[str, ...] = ()  # "HOST:PATH": something of that host's is mounted at this path
    exports: tuple[str, ...] = ()  # "HOST:PATH": the node, by each of its names, exports this path

    def sees(self, folder: str, origin: Origin | None) -> bool:
        """A folder with no origin came through the API, whose caller vouches for it."""
        if origin is None:
            return True
        for field, wanted in signs_of_sharing(folder, origin).items():
            stated = getattr(self, field)
            if not wanted.isdisjoint([stated] if isinstance(stated, str) else stated):
                return True
        return False


@lru_cache(1024)
def signs_of_sharing(folder: str, origin: Origin) -> dict[str, frozenset[str]]:
    """The rule: a node sees the folder if any field of its `Sharing` holds a value given here.

    It is data so that the database can apply it too.
    """
    above = lineage(folder)
    signs = {"machine": [origin.machine], "paths": above}
    names, is_exported, place = (origin.mount or "").partition(_EXPORTS)
    if origin.mount is None:  # 1.0.0 never says that a folder is exported
        signs["mounts"] = _at_the_same_place(_with_short([origin.machine.split("/")[0]]), above)
    elif is_exported:
        signs["mounts"] = _at_the_same_place(names.split(","), above)  # all that 1.0.0 states
        signs["imports"] = _places(names.split(","), above)
        signs["automounts"] = lineage(place)[:2]
    elif origin.mount:
        source, _, point = origin.mount.rpartition(_ON)
        signs["mounts"] = [origin.mount]
        signs["exports"] = _places([_host_in(source)], above)
        signs["automounts"] = _automount_points(source, point)
    return {field: frozenset(values) for field, values in signs.items()}


def origin_of(folder: Path) -> Origin:
    if (network := network_mount(folder)) or not os.path.exists(mount_table.EXPORT_TABLE):
        return Origin(this_machine(), network)
    real, table = os.path.realpath(folder), mount_table.read()
    above = [place for place in mount_table.exported(table) if place in lineage(real)]
    if not above:
        return Origin(this_machine())
    if mount_table.holder(place := above[-1], table) != mount_table.holder(real, table):
        return Origin(this_machine(), "")
    names = [*_with_short([socket.gethostname()]), *_addresses()]
    return Origin(this_machine(), f"{','.join(names)}{_EXPORTS}{place}")


def sharing_here(paths: tuple[str, ...], seen_before: tuple[str, ...] = ()) -> Sharing:
    """What an agent states. A mount that it has seen still counts: automounts come and go."""
    table = mount_table.read()
    remote = [mount for mount in table.values() if mount.network_name]
    automounts = {mount.point for mount in table.values() if mount.kind == "autofs"}
    imports = [
        place
        for mount in remote
        if automounts.isdisjoint(lineage(mount.point))
        for place in _places(_hosts_of(mount), [mount.point])
    ]
    exported = mount_table.exported(table)
    return Sharing(
        this_machine(),
        tuple(sorted({*seen_before, *filter(None, mounts().values())})),
        paths,
        tuple(sorted(automounts)),
        tuple(sorted(imports)),
        tuple(_places(_own_names(), exported) if exported else ()),
    )


def network_mount(folder: Path) -> str | None:
    """The network file system that holds a folder, or would."""
    real = os.path.realpath(folder)  # first, since that makes an automounter mount it
    names = mounts()
    return next((names[each] for each in lineage(real) if each in names), None)


def mounts() -> dict[str, str | None]:
    """Each mount point, with the name that other machines know it by if it is on the network."""
    return {point: mount.network_name for point, mount in mount_table.read().items()}


def this_machine() -> str:
    """Cloned images share a machine id and laptops share host names, so use both."""
    machine_id = Path("/etc/machine-id")
    return f"{socket.gethostname()}/{machine_id.read_text()[:8] if machine_id.exists() else ''}"


def _automount_points(source: str, point: str) -> list[str]:
    """Where an automounter could be that made this mount.

    It is at the point or just above, or further up by the folders that repeat the source's own,
    as in /net/nas/export/data. Any higher, and someone's own mount in their home would count.
    """
    from_the_end = zip(point.split("/")[::-1], re.split(":?/", source)[::-1], strict=False)
    repeated = len(list(takewhile(lambda pair: pair[0] == pair[1], from_the_end)))
    return lineage(point)[: 1 + max(repeated, 1)]


def _at_the_same_place(hosts: list[str], paths: list[str]) -> list[str]:
    return [f"{host}:{path}{_ON}{path}" for host in hosts for path in paths]


def _places(hosts: Iterable[str], paths: list[str]) -> list[str]:
    return [f"{host.lower()}:{path}" for host in hosts for path in paths]


def _host_in(source: str) -> str:
    """Of "head:/home", or sshfs's "alice@head:/home"."""
    return source.partition(":/")[0].rpartition("@")[2]


def _hosts_of(mount: mount_table.Mount) -> list[str]:
    """As it was named, and the address that the name led to."""
    return [_host_in(mount.source), *re.findall(r"(?:^|,)addr=([^,]+)", mount.options)]


def _with_short(names: list[str]) -> list[str]:
    return sorted({*names, *(name.partition(".")[0] for name in names)} - {"localhost"})


def _addresses() -> list[str]:
    return sorted(str(each) for each in own_addresses() if not each.is_loopback)


@cache
def _own_names() -> list[str]:
    """Nodes often mount a head by its address on their network, or by the name of that."""
    names = [socket.gethostname()]
    for address in _addresses():
        with suppress(OSError):
            name, aliases, _ = socket.gethostbyaddr(address)
            names += [name, *aliases]
    return [*_with_short(names), *_addresses()]
