"""`up`: a whole cluster on this machine, from an empty state folder to a running agent."""

import fcntl
import json
import logging
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from urllib.parse import quote

from clustermgr.client.config import Config
from clustermgr.core.errors import Refused, Unreachable
from clustermgr.core.http import Connection
from clustermgr.core.join import JoinCode
from clustermgr.core.network import is_local
from clustermgr.core.states import NodeState
from clustermgr.launcher import environment, owner
from clustermgr.launcher.address import Address, Listening, address_of
from clustermgr.launcher.django_project import uses_private_database
from clustermgr.launcher.home import Home
from clustermgr.launcher.postgres import USUAL_CONNECTIONS, Postgres
from clustermgr.launcher.prepare import Credentials, Request, prepare
from clustermgr.launcher.supervisor import Part, Supervisor, supervising

logger = logging.getLogger("up")

WATCH_SECONDS = 1
DATABASE_RETRY_SECONDS = 2
START_SECONDS = 120
MOST_SERVERS = 16
SPARE_CONNECTIONS = 20  # for the scheduler, backups and `manage`
HEARD_FROM = (
    NodeState.RUNNING,
    NodeState.UNHEALTHY,
    NodeState.DECOMMISSIONING,
    NodeState.DECOMMISSIONED,
)


@dataclass
class LocalCluster:
    address: Address
    credentials: Credentials
    replaced_config: Path | None
    was_open_at: str | None  # the last start's address, if other machines reached that but not this
    supervisor: Supervisor
    postgres: Postgres | None
    link: Connection

    def keep_running(self) -> None:
        """Start again whatever dies or freezes. Only an exception, such as Ctrl-C's, ends this."""
        while True:
            time.sleep(WATCH_SECONDS)
            if self.postgres and self.postgres.process() is None:
                logger.warning("PostgreSQL has stopped. Starting it again.")
                try:
                    self.postgres.start()
                except (Refused, OSError) as error:
                    logger.error("%s", error)
                    time.sleep(DATABASE_RETRY_SECONDS)
            self._let_a_removed_agent_go()
            self.supervisor.revive()

    def _let_a_removed_agent_go(self) -> None:
        for part in self.supervisor.parts:
            if part.name == "agent" and part.has_exited():
                with closing(self.link):
                    if _stays_out(self.link, self.credentials.node_name):
                        self.supervisor.parts.remove(part)


@contextmanager
def started(
    home: Home, choices: Listening, agent_arguments: Sequence[str] | None, servers: int = 1
) -> Iterator[LocalCluster]:
    """Yield once the cluster takes jobs. With no arguments for an agent, none is started."""
    connections = _connections_for(servers)
    postgres = Postgres(home, connections=connections) if uses_private_database() else None
    with ExitStack() as stack:
        supervisor = stack.enter_context(supervising(home))
        stack.enter_context(_spared_by_cleaners(home))
        # Held here, the port stays ours while the server restarts, and callers just wait.
        listener = stack.enter_context(choices.bind())
        address = address_of(listener, choices, home)
        if postgres:
            stack.enter_context(postgres.in_use())
        stored = owner.stored_config()
        credentials = prepare(Request(owner.account().pw_name, stored.token if stored else None))
        last_url = home.recall("address").get("url", address.url)
        was_open_at = last_url if is_local(address.url) and not is_local(last_url) else None
        home.record("address", {"url": address.url, "pin": address.pin})
        replaced = owner.save_config(
            Config(address.local_url, credentials.token, address.local_pin)
        )

        stack.callback(supervisor.stop)
        for server in _servers(listener, choices, servers):
            supervisor.add(server)
        supervisor.add(Part("scheduler", []))
        link = Connection(address.local_url, token=credentials.token, pin=address.local_pin)
        with closing(link):
            _wait_for(supervisor, "server", lambda: _get(link, "/healthz")[0] == HTTPStatus.OK)
            if agent_arguments is not None and not _stays_out(link, credentials.node_name):
                code = JoinCode(address.local_url, credentials.join_secret, address.local_pin)
                variables = {"CLUSTERMGR_JOIN_CODE": code.encode()}  # not for `ps` to show
                supervisor.add(Part("agent", agent_arguments, variables))
                _wait_for(supervisor, "agent", lambda: _has_a_node(link))
        yield LocalCluster(address, credentials, replaced, was_open_at, supervisor, postgres, link)


def _servers(listener: socket.socket, choices: Listening, count: int) -> Iterator[Part]:
    """They share the socket, and whichever is free first takes the next caller."""
    arguments = [f"--socket={listener.fileno()}", *choices.as_arguments()]
    arguments += ["--shared-socket"] if count > 1 else []
    for number in range(1, count + 1):
        yield Part("server", arguments, descriptors=[listener.fileno()], number=number)


def _connections_for(servers: int) -> int:
    threads = environment.server_threads()
    return max(USUAL_CONNECTIONS, servers * (threads + threads // 2 + 4) + SPARE_CONNECTIONS)


def _wait_for(supervisor: Supervisor, name: str, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not is_ready():
        for part in supervisor.parts:
            if part.has_exited():
                raise Refused(f"The {part.name} could not start. Its own message is above.")
        if time.monotonic() > deadline:
            raise Refused(f"The {name} was not ready after {START_SECONDS} seconds.")
        time.sleep(0.05)


def _get(link: Connection, path: str) -> tuple[int, bytes]:
    try:
        return link.request("GET", path, timeout=5)
    except Unreachable:
        return 0, b""


def _stays_out(link: Connection, name: str) -> bool:
    """Whether our node was removed. Each `up` makes a new join code, which would bring it back."""
    status, body = _get(link, f"/api/v1/nodes/{quote(name)}/")
    if status != HTTPStatus.OK or not json.loads(body)["retired"]:
        return False
    logger.warning(
        "The node %s was removed, so this machine runs no jobs. To bring it back, run the line "
        "from `clustermgr nodes add` here. Stop that agent before the next `up`, which runs it.",
        name,
    )
    return True


def _has_a_node(link: Connection) -> bool:
    status, body = _get(link, f"/api/v1/nodes/?retired=false&states={','.join(HEARD_FROM)}")
    if status == HTTPStatus.OK:
        return bool(json.loads(body)["results"])
    # Our own user may have been disabled, which must not keep the cluster from starting.
    return status == HTTPStatus.UNAUTHORIZED


@contextmanager
def _spared_by_cleaners(home: Home) -> Iterator[None]:
    """systemd deletes old files under /var/tmp and /tmp, except in a folder that is locked."""
    folder = os.open(home.path, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_SH)
        yield
    finally:
        os.close(folder)
