"""This machine's addresses."""

import ipaddress
import socket
from urllib.parse import urlsplit


def is_local(url: str) -> bool:
    """Whether only this machine can reach it."""
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def own_addresses() -> list[ipaddress.IPv4Address]:
    """Those of the interfaces that are up, loopback included."""
    import psutil  # late: the command line needs only `is_local`

    running = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    return [
        ipaddress.IPv4Address(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in running and entry.family == socket.AF_INET
    ]
