"""What this machine is."""

import ipaddress
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

from clustermgr.agent.keeper import cgroups
from clustermgr.agent.local.options import Attribute, Options
from clustermgr.core.network import own_addresses
from clustermgr.core.resources import Resources
from clustermgr.core.sharing import Sharing, sharing_here

# Where HTCondor's spelling is not the capitalised id from os-release.
_SYSTEM_NAMES = {"almalinux": "AlmaLinux", "centos": "CentOS", "rhel": "RedHat"}
_CPU_FEATURES = ("ssse3", "sse4_1", "sse4_2", "avx", "avx2", "avx512f", "avx512dq", "avx512_vnni")


def capacity(options: Options, gpus: int) -> Resources:
    return Resources(
        options.cpus or len(os.sched_getaffinity(0)), options.memory_mib or _memory_mib(), gpus
    )


def _memory_mib() -> int:
    """The machine's, or less if we are in a container that is given less."""
    limits = [psutil.virtual_memory().total]
    version, own = cgroups.own_cgroups()
    for folder in (own["memory"], *own["memory"].parents) if "memory" in own else ():
        with suppress(OSError, ValueError):
            name = "memory.max" if version == 2 else "memory.limit_in_bytes"
            limits.append(int((folder / name).read_text()))
    return min(limits) // 2**20


def sharing(options: Options, seen_before: tuple[str, ...] = ()) -> Sharing:
    if not options.shares_folders:
        return Sharing(paths=options.shared_paths)
    return sharing_here(options.shared_paths, seen_before)


def address_for_peers(toward_server: str | None) -> str:
    """Our address on the server's network. Beside the server that is loopback, which won't do."""
    if toward_server and not ipaddress.ip_address(toward_server).is_loopback:
        return toward_server
    outward = (each for each in own_addresses() if not (each.is_loopback or each.is_link_local))
    return str(next(outward, "127.0.0.1"))


def attributes(name: str, size: Resources, *, runs_images: bool) -> dict[str, Attribute]:
    """The machine attributes that submit files' requirements name, as HTCondor spells them."""
    architecture = platform.machine()
    found: dict[str, Attribute] = {
        "Machine": name,
        "Name": name,
        "OpSys": "LINUX",
        "Arch": architecture.upper() if architecture == "x86_64" else architecture,
        "KernelVersion": platform.release(),
        "HasFileTransfer": True,
    }
    for kind, amount in (("Cpus", size.cpus), ("Memory", size.memory_mib), ("GPUs", size.gpus)):
        found[kind] = found[f"Total{kind}"] = amount
    for flag in ("HasSingularity", "HasApptainer", "HasContainer", "HasDocker"):
        found[flag] = runs_images
    flags = set(Path("/proc/cpuinfo").read_text().split())
    found |= {f"has_{feature}": True for feature in _CPU_FEATURES if feature in flags}
    with suppress(OSError):
        found |= _system_attributes(platform.freedesktop_os_release())
    return found


def _system_attributes(release: dict[str, str]) -> dict[str, Attribute]:
    name = _SYSTEM_NAMES.get(release["ID"], release["ID"].capitalize())
    major, minor, *_ = (*map(int, re.findall(r"[0-9]+", release.get("VERSION_ID", ""))), 0, 0)
    return {
        "OpSysName": name,
        "OpSysShortName": name,
        "OpSysLongName": release["PRETTY_NAME"],
        "OpSysMajorVer": major,
        "OpSysVer": 100 * major + minor,
        "OpSysAndVer": f"{name}{major}",
    }
