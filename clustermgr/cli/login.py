import os
import re
import shlex
import socket
import sys
from pathlib import Path

import click

from clustermgr.cli.options import Parsed
from clustermgr.cli.output import notice, say, warn
from clustermgr.client import config
from clustermgr.client.connection import Connection
from clustermgr.client.text_files import read_text
from clustermgr.core import join
from clustermgr.core.errors import BadInput, Forbidden
from clustermgr.core.network import is_local

CERTIFICATE_NAME = "server.pem"
_INVITATION_LINK = re.compile(r"(https?://.+)/login/([^/]+)/?")


def _parse_pin(text: str) -> str:
    pin = text.strip().lower().replace(":", "")
    if not re.fullmatch("[0-9a-f]{64}", pin):
        raise BadInput("A pin is the SHA-256 of the server's certificate: 64 hexadecimal digits.")
    return pin


@click.command()
@click.argument("address", required=False, metavar="[URL|CODE]")
@click.option("--user", metavar="NAME", help="Who to log in as. The password is asked for.")
@click.option("--token", metavar="TOKEN", help="Use this token instead; - reads it from stdin.")
@click.option(
    "--pin", type=Parsed("sha256", _parse_pin), help="Trust only this certificate. A code has it."
)
@click.option("--browser", is_flag=True, help="Log in on the pages, and paste the code from there.")
def login(
    address: str | None, user: str | None, token: str | None, pin: str | None, browser: bool
) -> None:
    """Connect to a cluster, and keep a token for later commands and the Python client.

    Give the code from your invitation, or the server's address to use a password or a token.
    On the head, give nothing to be let in by your Unix account, where that is turned on.

    \b
    Examples:
      clustermgr login cm1_eJwFwUEOgCAM
      clustermgr login https://head:8088 --user alice
      clustermgr login https://head:8088 --token - < token.txt
    """
    link = ""
    if not address or address.startswith("/"):
        from clustermgr.core import login_socket  # late: it is of use only on the head

        if user or token or pin or browser:
            raise BadInput("Those options go with the server's address. Give that too.")
        answer = login_socket.ask(address)
        address, token, pin, link = answer.url, answer.token, answer.pin, answer.link
    url, secret, code_pin = _read_address(address.strip())
    pin = pin or code_pin
    # Before a one-time secret is spent or a password typed: can we get there, and keep the result?
    certificate = Connection(url, pin=pin).link.certificate()
    config.config_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not certificate and not is_local(url):
        warn(f"{url} is plain HTTP, so others on the network can read it.")

    if browser:
        if user or token or secret:
            raise BadInput("--browser goes with the server's address, and no other way to log in.")
        secret = _from_browser(Connection(url, pin=pin))
    if token == "-":
        token = read_text("-")
    token = _trade(Connection(url, secret, pin), user) if token is None else token.strip()
    name = Connection(url, token, pin).get("users/me/")["username"]
    path = config.save(config.Config(url, token, pin))
    say(f"Logged in to {url} as {name}.")
    notice(f"The token is in {path}.", "dim")
    if link:
        notice(f"To choose a password for the pages, open {link} within an hour.")
    if certificate and pin:
        _save_certificate(certificate, path.with_name(CERTIFICATE_NAME), url)
    for variable in ("CLUSTERMGR_URL", "CLUSTERMGR_TOKEN"):
        if os.environ.get(variable):
            warn(f"{variable} is set, and overrides this login.")


def _read_address(address: str) -> join.JoinCode:
    if address.startswith(join.PREFIX):
        return join.decode(address)
    if link := _INVITATION_LINK.fullmatch(address):
        return join.JoinCode(link[1], link[2])
    return join.JoinCode(address.rstrip("/").removesuffix("/cluster"), "")


def _from_browser(connection: Connection) -> str:
    """The secret of a code that the pages give to whoever is logged in there."""
    connection.require_current("--browser")
    page = f"{connection.url}/account/terminal/"
    notice(f"Open {page} and paste the code that it shows.")
    # With no display, a text browser would take over this terminal.
    if sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        import webbrowser

        webbrowser.open(page)
    pasted = click.prompt("Code", err=True).split()
    return join.decode("".join(pasted[-1:])).secret


def _trade(connection: Connection, user: str | None) -> str:
    """Get a token for an invitation's secret, or else for a password."""
    asked = {"name": f"login on {socket.gethostname()}"}
    if not connection.token:
        asked["username"] = user or click.prompt("User name", err=True)
        asked["password"] = click.prompt("Password", hide_input=True, err=True)
    try:
        return connection.post("login/", asked)["token"]
    except Forbidden as error:
        if not connection.token:
            raise
        raise Forbidden(
            "That invitation was used before, has expired, or is a machine's join code. "
            "An administrator makes a new one with `clustermgr users invite NAME`."
        ) from error


def _save_certificate(certificate: str, path: Path, url: str) -> None:
    path.write_text(certificate)
    notice(f"For curl: curl --cacert {shlex.quote(str(path))} {url}/healthz", "dim")


def warn_if_local(code: str) -> None:
    url = join.decode(code).url
    if is_local(url):
        notice(
            f"Only this machine can reach {url}. For others, start the cluster with "
            "`clustermgr up --listen ADDRESS`.",
            "yellow",
        )
