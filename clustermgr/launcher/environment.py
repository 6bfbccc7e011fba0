"""Reads settings from the environment. An empty variable is unset, and a bad one is named."""

import math
import os
import re
import socket
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from clustermgr.core.errors import BadInput
from clustermgr.core.login_socket import SETTING as UNIX_LOGIN
from clustermgr.core.login_socket import USUAL_PATH
from clustermgr.core.units import parse_size
from clustermgr.launcher.home import Home

DEFAULT_PORT = 8088
CONNECT_SECONDS = 10
MAIL_PORTS = {"smtp": 25, "smtps": 587, "smtp+tls": 587, "smtp+ssl": 465}
_FLAGS = {"1": True, "true": True, "yes": True, "on": True}
_FLAGS |= {"0": False, "false": False, "no": False, "off": False, "": False}


def text(name: str) -> str:
    return os.environ.get(name, "").strip()


def flag(name: str) -> bool:
    if (value := text(name).lower()) in _FLAGS:
        return _FLAGS[value]
    raise _wrong(name, "1 or 0")


def number(name: str, default: float, *, least: float = 0) -> float:
    with suppress(ValueError):
        if least <= (value := float(text(name) or default)) < math.inf:
            return value
    raise _wrong(name, f"a number, {least:g} or more")


def size(name: str, default: str) -> int:
    """In MiB."""
    try:
        return 0 if text(name) == "0" else parse_size(text(name) or default)
    except BadInput:
        raise _wrong(name, "a size such as 50G") from None


def login_socket() -> Path | None:
    """Where Unix accounts may log in, if they may."""
    if text(UNIX_LOGIN).startswith("/"):
        return Path(text(UNIX_LOGIN))
    if text(UNIX_LOGIN).lower() not in _FLAGS:
        raise _wrong(UNIX_LOGIN, "1, 0 or the whole path of a socket")
    return USUAL_PATH if flag(UNIX_LOGIN) else None


def words(name: str, choices: Collection[str] | None = None) -> list[str]:
    found = text(name).lower().replace(",", " ").split()
    if choices is not None and not set(found) <= set(choices):
        raise _wrong(name, f"some of {', '.join(choices)}, with commas between")
    return found


def hosts(name: str) -> list[str]:
    if all(re.fullmatch(r"([\w.-]+|\[[0-9a-f:]+\])(:\d+)?", each) for each in words(name)):
        return [each.removesuffix(":443").removesuffix(":80") for each in words(name)]
    raise _wrong(name, "hosts such as hooks.example.org or 10.0.0.5:8080, with commas between")


def mail() -> dict[str, Any]:
    """Django's settings for sending it."""
    if not (url := text("EMAIL_URL")):
        return {}
    import environ

    with suppress(ValueError):
        if (parts := urlsplit(url)).scheme in MAIL_PORTS and parts.hostname:
            return {
                **environ.Env.email_url_config(url),
                "EMAIL_PORT": parts.port or MAIL_PORTS[parts.scheme],
                "EMAIL_TIMEOUT": CONNECT_SECONDS,
                "DEFAULT_FROM_EMAIL": text("CLUSTERMGR_MAIL_FROM")
                or f"clustermgr@{socket.gethostname()}",
            }
    raise BadInput(
        "EMAIL_URL must have the form smtp://USER:PASSWORD@HOST:PORT, or smtp+tls or smtp+ssl."
    )


def server_url() -> str:
    """The address that the administrator chose to give out, if any."""
    url = text("CLUSTERMGR_SERVER_URL").rstrip("/")
    with suppress(ValueError):
        parts = urlsplit(url)
        is_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if not url or (is_address and not parts.path):
            return url
    raise _wrong("CLUSTERMGR_SERVER_URL", "an address such as https://head:8088")


def server_address(home: Home) -> tuple[str, str | None]:
    """The server's URL and pin: as given, or as `up` last served."""
    if url := server_url():
        return url, text("CLUSTERMGR_CERTIFICATE_PIN") or None
    last = home.recall("address")
    return last.get("url", f"http://127.0.0.1:{DEFAULT_PORT}"), last.get("pin")


def server_threads() -> int:
    return int(number("CLUSTERMGR_SERVER_THREADS", 8, least=1))


def database(default_url: Callable[[], str]) -> dict[str, Any]:
    import environ  # late: it loads Django, which `up` does without

    url = text("DATABASE_URL") or default_url()
    with suppress(ValueError):
        if urlsplit(url).scheme in ("postgres", "postgresql"):
            chosen = environ.Env.db_url_config(url)
            options = {"connect_timeout": CONNECT_SECONDS, **chosen.get("OPTIONS", {})}
            return {**chosen, "OPTIONS": options}
    # Not shown, as it may hold a password.
    raise BadInput("DATABASE_URL must have the form postgres://USER:PASSWORD@HOST:PORT/NAME.")


def _wrong(name: str, wanted: str) -> BadInput:
    return BadInput(f'{name} is "{text(name)}". Give {wanted}.')
