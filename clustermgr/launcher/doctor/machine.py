"""The checks that need no database."""

import shutil
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit

import pynvml
from cryptography import x509

from clustermgr.agent import control
from clustermgr.agent.enrolment import joined_server
from clustermgr.agent.keeper.cgroups import usable_version
from clustermgr.agent.local.gpus import amd
from clustermgr.client import config
from clustermgr.core.disks import full_disk
from clustermgr.core.errors import ClusterError, Unreachable
from clustermgr.core.http import Connection
from clustermgr.core.network import is_local
from clustermgr.core.sharing import network_mount
from clustermgr.core.units import format_size, plural
from clustermgr.launcher import environment
from clustermgr.launcher.doctor import logins
from clustermgr.launcher.doctor.findings import Finding, clock, ok, problem, warning
from clustermgr.launcher.home import Home

TOO_LITTLE_DISK_MIB = 1024
LITTLE_DISK_MIB = 10 * 1024
RENEW_WITHIN = timedelta(days=14)
SWEPT_FOLDERS = ("/tmp", "/var/tmp", "/run", "/dev/shm")
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CLASS = "0x10de", "0x03"
CGROUPS_FIX = "Run it as root, or from the unit that `clustermgr service install` writes."


def check(home: Home) -> Iterator[Finding]:
    yield from (state_folder(home), disk(home), cgroups(), gpus())
    if found := logins.shared_memory():
        yield found
    yield from server(home)


def state_folder(home: Home) -> Finding:
    move = "Stop the cluster, move the folder to a local disk, and name it in CLUSTERMGR_HOME."
    if mount := network_mount(home.path):
        return problem("state", f"{home.path} is on a network file system ({mount}).", move)
    if any(home.path.is_relative_to(folder) for folder in SWEPT_FOLDERS):
        return warning("state", f"The system may clear {home.path} as temporary.", move)
    return ok("state", f"It is kept in {home.path}.")


def disk(home: Home) -> Finding:
    nearest = next(path for path in (home.path, *home.path.parents) if path.exists())
    free_mib = shutil.disk_usage(nearest).free / 2**20
    text = f"{format_size(free_mib)} is free under {nearest}."
    if free_mib >= TOO_LITTLE_DISK_MIB and (full := full_disk(home.path)):
        return problem("disk", f"The disk at {full} has no inodes left.", "Delete some files.")
    if free_mib >= LITTLE_DISK_MIB:
        return ok("disk", text)
    fix = "Free some space, or keep less with CLUSTERMGR_RETENTION_SIZE and _DAYS."
    return (problem if free_mib < TOO_LITTLE_DISK_MIB else warning)("disk", text, fix)


def cgroups() -> Finding:
    if version := usable_version():
        return ok("cgroups", f"An agent started here may limit jobs with cgroup v{version}.")
    text = "An agent started here may make no cgroups, so it only watches jobs' memory."
    return warning("cgroups", text, CGROUPS_FIX)


def gpus() -> Finding:
    try:
        pynvml.nvmlInit()
        return ok("GPUs", f"NVML shows {plural(pynvml.nvmlDeviceGetCount(), 'GPU')}.")
    except pynvml.NVMLError as error:
        cause = error
    cards = [
        device
        for device in PCI_DEVICES.glob("*")
        if (device / "vendor").read_text().startswith(NVIDIA)
        and (device / "class").read_text().startswith(DISPLAY_CLASS)
    ]
    if not cards and (driver := amd.find()):
        return ok("GPUs", f"The kernel shows {plural(len(driver.cards), 'AMD GPU')}.")
    if not cards:
        return ok("GPUs", "This machine has none from NVIDIA or AMD.")
    return warning(
        "GPUs",
        f"This machine has {plural(len(cards), 'NVIDIA card')}, but NVML says: {cause}.",
        "Install or reload the driver until `nvidia-smi` works, or declare them with --gpus N.",
    )


def server(home: Home) -> Iterator[Finding]:
    """The server that this machine's command line talks to, or else its agent."""
    try:
        login, is_node = _login(home)
    except (ClusterError, OSError) as error:
        yield warning("server", str(error), "")
        return
    path = "/healthz" if is_node else "/api/v1/users/me/"
    try:
        with closing(Connection(login.url, token=login.token, pin=login.pin)) as link:
            with link.stream("GET", path, timeout=10) as answer:
                status, date = answer.status, answer.headers["Date"]
            certificate = link.certificate()
    except ClusterError as error:
        yield problem("server", str(error), "Start it with `clustermgr up`, and read its log.")
        return
    if status == 200 and is_node:
        yield ok("server", f"{login.url}, which this machine has joined, answers.")
    elif status == 200:
        yield ok("server", f"{login.url} answers, and accepts your token.")
    elif status in (401, 403):
        yield problem("server", f"{login.url} refuses your token.", "Run `clustermgr login`.")
    else:
        yield problem("server", f"{login.url} answers with status {status}.", "Read its log.")
    if date:
        yield clock(time.time() - parsedate_to_datetime(date).timestamp(), "the server")
    is_ours = home.recall("address")
    yield tls(environment.server_address(home)[0] if is_ours else login.url, certificate)


def _login(home: Home) -> tuple[config.Config, bool]:
    """Where to call, and whether that is known only from the agent's having joined it."""
    try:
        return config.load(), False
    except Unreachable:
        if not (joined := joined_server(home.path / control.FOLDER)):
            raise
        url, pin = joined
        return config.Config(url, "", pin), True


def tls(url: str, pem: str | None) -> Finding:
    host = urlsplit(url).hostname or ""
    if pem is None:
        if url.startswith("https:"):
            return ok("TLS", f"A proxy serves {url}.")
        if is_local(url):
            return ok("TLS", "None is needed: only this machine can connect.")
        text = f"{url} is plain HTTP, so anyone on the network can read tokens and output."
        return warning("TLS", text, "Start the server without --plain-http.")
    certificate = x509.load_pem_x509_certificate(pem.encode())
    ends = certificate.not_valid_after_utc
    if (left := ends - datetime.now(UTC)) < RENEW_WITHIN:
        fix = "Renew the files given as --tls-cert and --tls-key, and restart the server."
        if left < timedelta():
            return problem("TLS", f"The certificate expired on {ends:%Y-%m-%d}.", fix)
        return warning("TLS", f"The certificate expires on {ends:%Y-%m-%d}.", fix)
    if not _names_in(certificate) & {host, f"*.{host.partition('.')[2]}"}:
        return warning(
            "TLS",
            f"The certificate does not name {host}, so browsers and curl will refuse it.",
            "Set CLUSTERMGR_SERVER_URL to a name that it has, or give another with --tls-cert.",
        )
    return ok("TLS", f"The certificate for {host} is good until {ends:%Y-%m-%d}.")


def _names_in(certificate: x509.Certificate) -> set[str]:
    with suppress(x509.ExtensionNotFound):
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        return {str(name.value).lower() for name in names.value}
    return set()
